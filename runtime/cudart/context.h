// A stand-in for the CUDA runtime library, which runs a program's kernels in the simulator.
// `warpwright sanitize` links programs against it.
//
//   api/      the exported functions, which check their arguments and leave the rest to these:
//   memory    allocations          kernel   what the program registers    device   limits
//   copies    what fills or moves  launch   what runs a kernel            graph    steps for later
//   streams   what is ordered      races    what should have been         reporter the way out
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <utility>

#include "runtime/cudart/device.h"
#include "runtime/cudart/graph.h"
#include "runtime/cudart/handles.h"
#include "runtime/cudart/kernel.h"
#include "runtime/cudart/memory.h"
#include "runtime/cudart/repeats.h"
#include "runtime/cudart/streams.h"

#define WW_EXPORT extern "C" [[gnu::visibility("default")]]

namespace ww::cudart {

struct Event {
  bool has_timing = true;
  std::optional<std::chrono::steady_clock::time_point> recorded;
  Clock clock;
  Capture capture;
};

// All that the stand-in knows. One thread at a time has it, through `serve`.
class Context {
 public:
  Context();

  Settings settings;
  Reporter reporter;
  const Device device;
  Memory memory;
  Registry registry;
  Repeats repeats;
  Streams streams;

  Handles<Stream*> stream_handles{"stream"};
  Handles<Event> events{"event"};
  Handles<std::shared_ptr<Graph>> graphs{"graph"};
  Handles<std::shared_ptr<GraphInstance>> graph_instances{"executable graph"};

  Call call;                       // the one being served
  Status fault = Status::success;  // of a kernel; every later call returns it

  Stream& stream(Handle handle);
  // Runs the step now, unless the stream is being captured.
  void submit(Stream& stream, const Step& step);
  // Reports the races of an operation that has just run, and keeps it for those of later ones.
  void complete(Stream& stream, Operation operation);
  void synchronize(Stream& stream);
  void report(Finding finding);
};

// Does one call of the API, and turns its failure into a status and a finding.
Status serve(std::string_view name, const std::function<void(Context&)>& body);

// What cudaGetLastError gives this thread.
Status& last_error();

}  // namespace ww::cudart
