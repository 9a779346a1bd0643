#include "runtime/cuda/round_trip.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

struct Free {
  void operator()(void* memory) const { driver().cuMemFree_v2(reinterpret_cast<uint64_t>(memory)); }
};

}  // namespace

void run_on_copies(const Kernel& kernel, std::span<const Argument> arguments) {
  const Artifact& artifact = kernel.artifact();
  const std::vector<TensorSpan> tensors =
      bind_on_cpu(artifact, arguments, kernel.device().sm_count).tensors;

  const Driver& cu = driver();
  const ContextScope scope(kernel.context());
  std::vector<std::unique_ptr<void, Free>> allocations;
  std::vector<Argument> copies(arguments.begin(), arguments.end());
  for (const auto& [i, address, bytes] : tensors) {
    auto& copy = std::get<TensorArgument>(copies[i]);
    copy.device = kernel.device().index;
    cu.check(cu.cuMemAlloc_v2(&copy.address, std::max<uint64_t>(bytes, 1)), "allocate",
             artifact.parameters[i].name);
    allocations.emplace_back(reinterpret_cast<void*>(copy.address));
    cu.check(cu.cuMemcpyHtoD_v2(copy.address, reinterpret_cast<void*>(address), bytes), "upload",
             artifact.parameters[i].name);
  }

  kernel.launch(copies, nullptr);
  kernel.wait(nullptr);

  for (const auto& [i, address, bytes] : tensors) {
    if (!std::get<TensorParameter>(artifact.parameters[i].kind).written) continue;
    cu.check(cu.cuMemcpyDtoH_v2(reinterpret_cast<void*>(address),
                                std::get<TensorArgument>(copies[i]).address, bytes),
             "download", artifact.parameters[i].name);
  }
}

}  // namespace ww::cuda
