// A call's Python arguments, read into the runtime's own terms.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/artifact/bind.h"

namespace ww::python {

struct Call {
  std::vector<Argument> arguments;
  std::optional<uintptr_t> stream;        // the current one of the GPU tensors' library
  bool must_wait = false;                 // some tensor's library would not wait for that stream
  std::vector<pybind11::object> exports;  // what keeps exported memory valid
};

// Another way to see an argument's memory, whose `address` counts from the argument's own. A
// library takes microseconds to make such a view, which is as long as a launch. An op's plan holds
// these, and itself does for those arguments what torch needs.
using View = std::optional<TensorArgument>;

// `views` are for the first arguments.
Call read_call(const Artifact& artifact, const pybind11::tuple& objects,
               std::span<const View> views = {});

// Tells torch which of its tensors a call has written.
void report_writes(const Artifact& artifact, const pybind11::tuple& objects,
                   std::span<const View> views = {});

// An ordinary torch tensor whose memory holds its values. Nothing for any other object.
std::optional<TensorArgument> read_ordinary_tensor(pybind11::handle object);

// Any library's tensor, to look at and not to use. Nothing for what no kernel would take as one.
// With `takes_pairs`, each byte of a uint8 tensor is two elements.
std::optional<TensorArgument> peek_at_tensor(pybind11::handle object, bool takes_pairs = false);

// The GPU of the first object that is on one, else kCpu.
int first_gpu_among(const pybind11::tuple& objects);

}  // namespace ww::python
