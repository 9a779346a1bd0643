#include "runtime/cuda/round_trip.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

using Copy = std::shared_ptr<void>;

void* host_pointer(const TensorSpan& tensor) { return reinterpret_cast<void*>(tensor.address); }

Copy upload(const TensorSpan& tensor, const std::string& name) {
  const Driver& cu = driver();
  uint64_t address = 0;
  cu.check(cu.cuMemAlloc_v2(&address, std::max<uint64_t>(tensor.bytes, 1)), "allocate", name);
  Copy copy(reinterpret_cast<void*>(address), [=](void*) { driver().cuMemFree_v2(address); });
  cu.check(cu.cuMemcpyHtoD_v2(address, host_pointer(tensor), tensor.bytes), "upload", name);
  return copy;
}

// Host and GPU know it by one address. It is copied back as it is freed.
Copy map(const TensorSpan& tensor, const std::string& name) {
  const Driver& cu = driver();
  void* memory = nullptr;
  cu.check(cu.cuMemHostAlloc(&memory, std::max<uint64_t>(tensor.bytes, 1), abi::kMapToDevice),
           "allocate", name);
  std::memcpy(memory, host_pointer(tensor), tensor.bytes);
  return {memory, [=](void* copy) {
            std::memcpy(host_pointer(tensor), copy, tensor.bytes);
            driver().cuMemFreeHost(copy);
          }};
}

// Checks the call as it will be once every tensor is on the GPU.
std::vector<TensorSpan> cpu_tensors(const Kernel& kernel, std::span<const Argument> arguments,
                                    std::vector<Argument>& moved) {
  for (Argument& argument : moved) {
    auto* tensor = std::get_if<TensorArgument>(&argument);
    if (tensor != nullptr && tensor->device == kCpu) tensor->device = kernel.device().index;
  }
  auto tensors = ww::bind(kernel.artifact(), moved, kernel.device().sm_count).tensors;
  std::erase_if(tensors, [&](const TensorSpan& tensor) {
    return std::get<TensorArgument>(arguments[tensor.parameter]).device != kCpu;
  });
  return tensors;
}

}  // namespace

void run_on_copies(const Kernel& kernel, std::span<const Argument> arguments, abi::Stream stream,
                   bool map_last) {
  const auto& parameters = kernel.artifact().parameters;
  std::vector<Argument> moved(arguments.begin(), arguments.end());
  const auto address_of = [&](const TensorSpan& tensor) -> uint64_t& {
    return std::get<TensorArgument>(moved[tensor.parameter]).address;
  };
  const auto is_mapped = [&](const TensorSpan& tensor) {
    return map_last && tensor.parameter + size_t{1} == arguments.size();
  };
  const std::vector<TensorSpan> tensors = cpu_tensors(kernel, arguments, moved);

  const ContextScope scope(kernel.context());
  std::vector<Copy> copies;
  for (const TensorSpan& tensor : tensors) {
    copies.push_back((is_mapped(tensor) ? map : upload)(tensor, parameters[tensor.parameter].name));
    address_of(tensor) = reinterpret_cast<uint64_t>(copies.back().get());
  }
  if (stream != nullptr) kernel.wait(nullptr);  // an upload returns before it has landed

  kernel.launch(moved, stream);
  kernel.wait(stream);

  const Driver& cu = driver();
  for (const TensorSpan& tensor : tensors) {
    const auto& [name, kind] = parameters[tensor.parameter];
    if (is_mapped(tensor) || !std::get<TensorParameter>(kind).written) continue;
    cu.check(cu.cuMemcpyDtoH_v2(host_pointer(tensor), address_of(tensor), tensor.bytes), "download",
             name);
  }
}

}  // namespace ww::cuda
