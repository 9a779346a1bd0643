#include "runtime/sim/machine/global_memory.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "runtime/sim/machine/subscript.h"
#include "runtime/sim/machine/tensor_map.h"
#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

// A tensor keeps this much of its host alignment, so that a misaligned view stays misaligned.
constexpr uint64_t kKeptAlignment = 16;
constexpr size_t kFirstTensor = kVariableAllocation + 1;

}  // namespace

std::string GlobalMemory::Allocation::name_of(uint64_t byte_address) const {
  const auto offset = static_cast<int64_t>(byte_address - address);
  const int64_t place = offset * 8 / element_bits;
  const auto indices = subscripts(arrangement, place);
  return indices.empty() ? message("element {} of {}", place, name) : name + indices.front();
}

GlobalMemory::GlobalMemory(const Artifact& artifact, const Program& program, const Launch& launch,
                           int warps_per_cta)
    : parameters_(program.parameter_bytes),
      constants_(program.constant_memory),
      variables_(program.global_variables) {
  add("the kernel's parameters", parameters_.data(), parameters_.size());
  add("constant memory", constants_.data(), constants_.size());
  add("the module's variables", variables_.data(), variables_.size())
      .shadow.emplace(Memory::global, warps_per_cta);
  add_tensors(artifact, launch, warps_per_cta);
  write_parameters(artifact, program, launch);
}

GlobalMemory::Allocation& GlobalMemory::add(std::string name, std::byte* host, uint64_t bytes,
                                            uint64_t misalignment) {
  const uint64_t address = allocation_origin(allocations_.size()) + misalignment;
  return allocations_.emplace_back(Allocation{std::move(name), address, bytes, host});
}

void GlobalMemory::add_tensors(const Artifact& artifact, const Launch& launch, int warps_per_cta) {
  std::vector<TensorSpan> spans = launch.tensors;
  std::erase_if(spans, [](const TensorSpan& span) { return span.bytes == 0; });
  std::ranges::sort(spans, {}, &TensorSpan::address);
  uint64_t end = 0;
  for (const TensorSpan& span : spans) {
    const Parameter& parameter = artifact.parameters.at(span.parameter);
    const auto& tensor = std::get<TensorParameter>(parameter.kind);
    if (span.address >= end) {
      Allocation& added = add(parameter.name, std::bit_cast<std::byte*>(span.address), 0,
                              span.address % kKeptAlignment);
      added.element_bits = bits_of(tensor.dtype);
      if (!launch.arrangements.empty()) added.arrangement = launch.arrangements.at(span.parameter);
    }
    Allocation& allocation = allocations_.back();
    end = std::max(end, span.address + span.bytes);
    allocation.bytes = end - std::bit_cast<uint64_t>(allocation.host);
    if (tensor.written && !allocation.shadow)
      allocation.shadow.emplace(Memory::global, warps_per_cta);
  }
}

uint64_t GlobalMemory::from_host(uint64_t address) const {
  for (size_t i = kFirstTensor; i < allocations_.size(); ++i) {
    const uint64_t offset = address - std::bit_cast<uint64_t>(allocations_[i].host);
    if (offset < allocations_[i].bytes) return allocations_[i].address + offset;
  }
  return 0;  // an empty tensor
}

void GlobalMemory::write_parameters(const Artifact& artifact, const Program& program,
                                    const Launch& launch) {
  if (launch.arguments.size() != program.parameters.size())
    throw std::invalid_argument(message("{} takes {}, but the launch has {}", artifact.entry,
                                        count_of(std::ssize(program.parameters), "parameter"),
                                        launch.arguments.size()));
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const Region& region = program.parameters[i];
    const auto write = [&](const auto& value, bool fits, std::string_view description) {
      if (!fits)
        throw std::invalid_argument(message("parameter {} has {} bytes, which does not suit {}",
                                            region.name, region.bytes, description));
      std::memcpy(parameters_.data() + region.offset, &value, region.bytes);
    };
    const auto* passed = std::get_if<PassedArgument>(&artifact.arguments.at(i));
    if (const auto* map = std::get_if<TensorMap>(&launch.arguments[i])) {
      write(TensorMapObject::encode(*map, from_host(map->address)),
            region.bytes == sizeof(TensorMapObject), "a tensor map");
    } else if (const uint64_t bits = std::get<uint64_t>(launch.arguments[i]);
               passed != nullptr && std::holds_alternative<TensorParameter>(
                                        artifact.parameters.at(passed->parameter).kind)) {
      write(from_host(bits), region.bytes == sizeof(bits), "a tensor's address");
    } else {
      write(bits, region.bytes <= sizeof(bits), "a scalar");
    }
  }
}

}  // namespace ww::sim
