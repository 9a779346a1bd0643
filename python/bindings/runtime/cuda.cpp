// GPUs, and launching on them.
#include <pybind11/stl.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "python/bindings/runtime/call.h"
#include "python/bindings/runtime/module.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/round_trip.h"
#include "runtime/cuda/targets.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace ww::python {
namespace {

cuda::abi::Stream stream_of(const Call& call) {
  return reinterpret_cast<cuda::abi::Stream>(call.stream.value_or(0));
}

int64_t integer(py::handle value) {
  const int64_t result = PyLong_AsLongLong(value.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return result;
}

// From (dtype, offset in bytes, shape, strides).
TensorArgument read_view(const py::tuple& view) {
  const std::optional<DType> dtype = parse_dtype(view[0].cast<std::string_view>());
  const py::tuple shape = view[2];
  const py::tuple strides = view[3];
  if (!dtype || shape.size() != strides.size() || shape.size() > kMaxTensorRank) {
    throw py::value_error("a view has no dtype, too many dimensions, or not a stride for each");
  }
  TensorArgument tensor{.address = static_cast<uint64_t>(integer(view[1])),
                        .dtype = *dtype,
                        .rank = static_cast<int>(shape.size())};
  for (int d = 0; d < tensor.rank; ++d) {
    tensor.shape[d] = integer(PyTuple_GET_ITEM(shape.ptr(), d));
    tensor.strides[d] = integer(PyTuple_GET_ITEM(strides.ptr(), d));
  }
  return tensor;
}

// One artifact on each GPU that it has been loaded on. The GIL guards the map, whose entries never
// change or move.
class Launcher {
 public:
  explicit Launcher(std::shared_ptr<Artifact> artifact) : artifact_(std::move(artifact)) {}

  void load(int device, const std::string& image) {
    cuda::Kernel kernel = [&] {
      const py::gil_scoped_release unlocked;
      return cuda::Kernel(artifact_, device, image);
    }();
    kernels_.emplace(device, std::move(kernel));
  }

  bool try_launch(const py::tuple& args, std::span<const View> views) const {
    const Call call = read_call(*artifact_, args, views);
    const auto found = kernels_.find(device_of(*artifact_, call.arguments));
    if (found == kernels_.end()) return false;

    const cuda::Kernel& kernel = found->second;
    auto* const stream = stream_of(call);
    {
      const py::gil_scoped_release unlocked;  // a launch blocks when the stream's queue is full
      kernel.launch(call.arguments, stream);
      if (call.must_wait) kernel.wait(stream);
    }
    report_writes(*artifact_, args, views);
    return true;
  }

  bool launch_views(const py::tuple& args, const py::tuple& described) const {
    std::vector<View> views;
    views.reserve(described.size());
    for (const py::handle each : described) {
      views.push_back(each.is_none() ? View() : read_view(each.cast<py::tuple>()));
    }
    return try_launch(args, views);
  }

  void run_on_copies(int device, const py::tuple& args, bool map_last) const {
    const Call call = read_call(*artifact_, args);
    const cuda::Kernel& kernel = kernels_.at(device);
    report_writes(*artifact_, args);
    const py::gil_scoped_release unlocked;
    cuda::run_on_copies(kernel, call.arguments, stream_of(call), map_last);
  }

 private:
  std::shared_ptr<Artifact> artifact_;
  std::map<int, cuda::Kernel> kernels_;
};

}  // namespace

void define_cuda(py::module_& module) {
  py::class_<cuda::Device>(module, "Device")
      .def_readonly("name", &cuda::Device::name)
      .def_readonly("major", &cuda::Device::major)
      .def_readonly("minor", &cuda::Device::minor)
      .def_readonly("sm_count", &cuda::Device::sm_count);
  module.def("describe_device", &cuda::describe_device, "index"_a);
  module.def("device_count", &cuda::device_count);
  module.def("driver_version", [] { return cuda::driver().version; });
  module.def("runs", &cuda::runs, "major"_a, "minor"_a, "target"_a);
  module.def("runs_cubin", &cuda::runs_cubin, "major"_a, "minor"_a, "target"_a);
  module.def("current_device", &cuda::current_device);
  module.def("first_gpu_among", &first_gpu_among, "args"_a);

  py::class_<Launcher>(module, "Launcher")
      .def(py::init<std::shared_ptr<Artifact>>(), "artifact"_a.none(false))
      .def("load", &Launcher::load, "device"_a, "image"_a)
      // With no default argument, since pybind11 is slow to read None as a pointer.
      .def("try_launch",
           [](const Launcher& self, const py::tuple& args) { return self.try_launch(args, {}); })
      .def("launch_views", &Launcher::launch_views)
      .def("run_on_copies", &Launcher::run_on_copies, "device"_a, "args"_a, "map_last"_a = false);
}

}  // namespace ww::python
