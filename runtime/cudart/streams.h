// What CUDA promises about the order of launches and copies.
//
// Each operation runs to its end as soon as it is asked for, which is one of the orders that a GPU
// could choose. Vector clocks, with a time for each stream, say which earlier operations it might
// have overlapped in another order. Those are kept until the host has seen them end.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/cudart/reporter.h"
#include "runtime/sim/traffic.h"

namespace ww::cudart {

class Kernel;
struct Graph;

class Clock {
 public:
  [[nodiscard]] uint64_t of(size_t stream) const {
    return stream < times_.size() ? times_[stream] : 0;
  }
  uint64_t tick(size_t stream);
  void join(const Clock& other);

 private:
  std::vector<uint64_t> times_;
};

// A launch, a copy or a fill, or an allocation or a free in a stream's order.
struct Operation {
  Call call;
  const Kernel* kernel = nullptr;
  std::string_view verb;  // for a write that is not quite one, such as "frees"
  std::shared_ptr<const std::vector<sim::Traffic>> traffic;
  bool starts_early = false;
  bool waits_before_trigger = true;
  bool is_staged = false;  // a copy from pageable memory, whose call looks as if it waited
  uint64_t time = 0;
};

// A place in a graph that is being captured: the nodes that the next one will follow.
struct Capture {
  std::shared_ptr<Graph> graph;
  std::set<size_t> frontier;
};

struct Stream {
  size_t number = 0;
  std::string name;
  bool is_blocking = false;  // it takes turns with the legacy stream
  int priority = 0;
  Clock clock;  // what is over before its next operation starts
  // The same for a programmatic launch, if the last operation was a kernel.
  std::optional<Clock> early_clock;
  std::deque<Operation> pending;
  Capture capture;

  void wait_for(const Clock& other);
};

// An earlier operation that may still be running.
struct Overlap {
  const Stream& stream;
  const Operation& operation;
  bool only_before_wait;  // it is over once the later kernel's griddepcontrol.wait returns
};

class Streams {
 public:
  Streams();

  Stream& legacy() { return streams_.front(); }
  Stream& create(std::string name, bool is_blocking);

  // What is over once everything in the stream so far is, and all that it waits for unasked.
  const Clock& reach(Stream& stream);
  std::vector<Overlap> overlaps(Stream& stream, const Operation& operation);
  void append(Stream& stream, Operation operation);

  // The host's threads count as one, since what orders them cannot be seen from here.
  void host_waits_for(const Clock& clock);
  void host_waits_for_all();

 private:
  std::deque<Stream> streams_;
  std::set<size_t> busy_;  // those with pending operations
  Clock host_;
};

}  // namespace ww::cudart
