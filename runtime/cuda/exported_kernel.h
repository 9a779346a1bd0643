// A kernel that `warpwright compile` has exported, for one target or several.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/artifact/file.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"

namespace ww::cuda {

// Any number of threads may use one at once.
class ExportedKernel {
 public:
  // Both throw FormatError, and neither needs a GPU.
  explicit ExportedKernel(std::string_view file);
  static ExportedKernel open(const std::filesystem::path& path);

  // Checks the arguments and queues the kernel on their GPU, in a cudaStream_t or CUstream. The
  // first call on each GPU loads the first target that runs there. Throws ArgumentError or
  // DriverError.
  void launch(std::span<const Argument> arguments, void* stream = nullptr) const;

  // That target, loaded. Throws ArgumentError if there is none.
  const Kernel& on(int device) const;

  // One for each target, in the order that they were asked for.
  std::span<const Artifact> artifacts() const { return artifacts_; }

 private:
  std::vector<Artifact> artifacts_;
  mutable std::mutex mutex_;
  mutable std::map<int, Kernel> loaded_;  // by device
};

}  // namespace ww::cuda
