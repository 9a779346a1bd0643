// A call's Python arguments, read into the runtime's own terms.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/artifact/bind.h"

namespace ww::python {

struct Call {
  std::vector<Argument> arguments;
  std::optional<uintptr_t> stream;        // the current one of the GPU tensors' library
  bool must_wait = false;                 // some tensor's library would not wait for that stream
  std::vector<pybind11::object> exports;  // what keeps exported memory valid
};

Call read_call(const Artifact& artifact, const pybind11::tuple& objects);

// The shapes, strides, dtypes and devices of `objects`, and their addresses modulo `alignment`, as
// bytes to compare. None unless each is None or a tensor that can be read with no Python call.
pybind11::object geometry_of(const pybind11::tuple& objects, uint64_t alignment);

// The GPU of the first object that is on one, else kCpu.
int first_gpu_among(const pybind11::tuple& objects);

}  // namespace ww::python
