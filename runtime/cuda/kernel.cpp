#include "runtime/cuda/kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "runtime/artifact/joint_requirements.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/loader.h"
#include "runtime/cuda/tensor_map.h"

namespace ww::cuda {

// The driver reads a narrow scalar from the first bytes of its 64-bit slot.
static_assert(std::endian::native == std::endian::little);

Kernel::Kernel(std::shared_ptr<const Artifact> artifact, int device, const std::string& image)
    : artifact_(std::move(artifact)),
      device_(describe_device(device)),
      context_(primary_context(device)) {
  validate(*artifact_);
  requirements_ = std::make_shared<JointRequirements>(*artifact_);
  function_ = load_function(context_, *artifact_, image);
}

void Kernel::launch(std::span<const Argument> arguments, abi::Stream stream) const {
  const Artifact& artifact = *artifact_;
  Launch launch = ww::bind(artifact, *requirements_, arguments, device_.sm_count);
  if (!launch.tensors.empty()) {
    const int first = launch.tensors[0].parameter;
    if (std::get<TensorArgument>(arguments[first]).device != device_.index) {
      throw ArgumentError(artifact, first, fmt::format("needs to be on GPU {}", device_.index));
    }
  }
  if (std::ranges::count(launch.grid, 0U) > 0) return;

  const ContextScope scope(context_);
  // Kept between launches, since over-aligned memory is slow to allocate.
  thread_local std::vector<abi::EncodedMap> maps;
  maps.resize(std::max(maps.size(), launch.arguments.size()));
  std::vector<void*> addresses(launch.arguments.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (const auto* map = std::get_if<TensorMap>(&launch.arguments[i])) {
      const int tensor = std::get<TensorMapRecipe>(artifact.arguments[i]).parameter;
      maps[i] = encode(*map, *std::ranges::find(launch.tensors, tensor, &TensorSpan::parameter),
                       artifact.parameters[tensor].name);
      addresses[i] = &maps[i];
    } else if (auto* bytes = std::get_if<StructBytes>(&launch.arguments[i])) {
      addresses[i] = bytes->data();
    } else {
      addresses[i] = &std::get<uint64_t>(launch.arguments[i]);
    }
  }

  std::array<abi::LaunchAttribute, 3> attributes;
  uint32_t count = 0;
  if (artifact.cluster != std::array{1, 1, 1}) {
    attributes[count] = {abi::LaunchAttributeId::cluster, {}};
    std::ranges::copy(artifact.cluster, attributes[count++].value.begin());
  }
  if (artifact.starts_early) {
    attributes[count++] = {abi::LaunchAttributeId::programmatic_serialization, {1}};
  }
  if (artifact.cooperative) attributes[count++] = {abi::LaunchAttributeId::cooperative, {1}};
  abi::LaunchConfig config{.grid = launch.grid,
                           .shared_bytes = static_cast<uint32_t>(artifact.shared_bytes),
                           .stream = stream,
                           .attributes = attributes.data(),
                           .attribute_count = count};
  std::ranges::copy(artifact.block, config.block.begin());

  const Driver& cu = driver();
  cu.check(cu.cuLaunchKernelEx(&config, function_, addresses.data(), nullptr), "launch",
           artifact.entry);
}

void Kernel::wait(abi::Stream stream) const {
  const ContextScope scope(context_);
  const Driver& cu = driver();
  cu.check(cu.cuStreamSynchronize(stream), "finish", artifact_->entry);
}

}  // namespace ww::cuda
