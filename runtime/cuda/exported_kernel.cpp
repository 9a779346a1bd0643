#include "runtime/cuda/exported_kernel.h"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <system_error>

#include "runtime/cuda/targets.h"

namespace ww::cuda {
namespace {

Kernel load(const Artifact& artifact, const Device& gpu) {
  const auto shared = std::make_shared<const Artifact>(artifact);
  if (artifact.cubin.empty() || !runs_cubin(gpu.major, gpu.minor, artifact.target)) {
    return {shared, gpu.index, artifact.ptx};
  }
  try {
    return {shared, gpu.index, artifact.cubin};
  } catch (const DriverError&) {  // the cubin's ptxas may be newer than the driver
    return {shared, gpu.index, artifact.ptx};
  }
}

}  // namespace

ExportedKernel::ExportedKernel(std::string_view file) : artifacts_(read_artifacts(file)) {}

ExportedKernel ExportedKernel::open(const std::filesystem::path& path) {
  const std::ifstream stream(path, std::ios::binary);
  if (!stream) throw std::system_error(errno, std::generic_category(), path.string());
  std::ostringstream bytes;
  bytes << stream.rdbuf();
  try {
    return ExportedKernel(bytes.view());
  } catch (const FormatError& error) {
    throw FormatError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

void ExportedKernel::launch(std::span<const Argument> arguments, void* stream) const {
  const Artifact& any = artifacts_.front();
  const int device = device_of(any, arguments);
  if (device == kCpu) {
    throw ArgumentError(any, "no tensor is on a GPU; only the simulator takes CPU tensors");
  }
  on(device).launch(arguments, static_cast<abi::Stream>(stream));
}

const Kernel& ExportedKernel::on(int device) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = loaded_.find(device); found != loaded_.end()) return found->second;

  const Device gpu = describe_device(device);
  std::string targets;
  for (const Artifact& artifact : artifacts_) {
    if (runs(gpu.major, gpu.minor, artifact.target)) {
      return loaded_.emplace(device, load(artifact, gpu)).first->second;
    }
    targets += " " + artifact.target;
  }
  throw ArgumentError(artifacts_.front(),
                      fmt::format("GPU {} ({}, sm_{}{}) runs none of the exported targets:{}",
                                  device, gpu.name, gpu.major, gpu.minor, targets));
}

}  // namespace ww::cuda
