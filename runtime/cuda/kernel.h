// An Artifact on one GPU.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/artifact/bind.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver_abi.h"

namespace ww {
class JointRequirements;
}  // namespace ww

namespace ww::cuda {

// Immutable, so any number of threads may launch it at once. Whatever the driver refuses is a
// DriverError, and the calling thread's current context is always left as it was.
class Kernel {
 public:
  // `image` is the artifact's cubin, or its PTX for the driver to assemble.
  Kernel(std::shared_ptr<const Artifact> artifact, int device, const std::string& image);

  // Checks the arguments and queues the kernel. It neither allocates on the GPU nor waits, so a
  // CUDA graph can capture it.
  void launch(std::span<const Argument> arguments, abi::Stream stream) const;

  // Returns when all that is queued on the stream has finished.
  void wait(abi::Stream stream) const;

  const Artifact& artifact() const { return *artifact_; }
  const Device& device() const { return device_; }
  abi::Context context() const { return context_; }

 private:
  std::shared_ptr<const Artifact> artifact_;
  std::shared_ptr<const JointRequirements> requirements_;
  Device device_;
  abi::Context context_;
  abi::Function function_ = nullptr;
};

}  // namespace ww::cuda
