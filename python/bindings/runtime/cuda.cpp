// GPUs, and launching on them.
#include <pybind11/stl.h>

#include <algorithm>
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

// Other shapes and strides for the first tensors of a call. A library takes microseconds to make
// such a view, which is as long as a launch.
class Views {
 public:
  using Extents = std::vector<int64_t>;

  explicit Views(std::vector<std::pair<Extents, Extents>> views) : views_(std::move(views)) {
    for (const auto& [shape, strides] : views_) {
      if (shape.size() == strides.size() && shape.size() <= kMaxTensorRank) continue;
      throw py::value_error("a view has too many dimensions, or not a stride for each");
    }
  }

  void apply(std::vector<Argument>& arguments) const {
    for (size_t i = 0; i < views_.size(); ++i) {
      auto& tensor = std::get<TensorArgument>(arguments.at(i));
      tensor.rank = static_cast<int>(views_[i].first.size());
      std::ranges::copy(views_[i].first, tensor.shape.begin());
      std::ranges::copy(views_[i].second, tensor.strides.begin());
    }
  }

 private:
  std::vector<std::pair<Extents, Extents>> views_;
};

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

  bool try_launch(const py::tuple& args, const Views* views) const {
    Call call = read_call(*artifact_, args);
    if (views != nullptr) views->apply(call.arguments);
    const auto found = kernels_.find(device_of(*artifact_, call.arguments));
    if (found == kernels_.end()) return false;

    const cuda::Kernel& kernel = found->second;
    auto* const stream = stream_of(call);
    const py::gil_scoped_release unlocked;  // a launch blocks when the stream's queue is full
    kernel.launch(call.arguments, stream);
    if (call.must_wait) kernel.wait(stream);
    return true;
  }

  void run_on_copies(int device, const py::tuple& args, bool map_last) const {
    const Call call = read_call(*artifact_, args);
    const cuda::Kernel& kernel = kernels_.at(device);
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

  module.def("geometry_of", &geometry_of, "args"_a, "alignment"_a);

  py::class_<Views>(module, "Views")
      .def(py::init<std::vector<std::pair<Views::Extents, Views::Extents>>>(), "views"_a);
  py::class_<Launcher>(module, "Launcher")
      .def(py::init<std::shared_ptr<Artifact>>(), "artifact"_a.none(false))
      .def("load", &Launcher::load, "device"_a, "image"_a)
      .def("try_launch", &Launcher::try_launch, "args"_a, "views"_a = py::none())
      .def("run_on_copies", &Launcher::run_on_copies, "device"_a, "args"_a, "map_last"_a = false);
}

}  // namespace ww::python
