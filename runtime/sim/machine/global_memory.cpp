#include "runtime/sim/machine/global_memory.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <stdexcept>

#include "runtime/sim/machine/subscript.h"
#include "runtime/sim/machine/tensor_map.h"
#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

// A tensor keeps this much of its host alignment, so that a misaligned view stays misaligned.
constexpr uint64_t kKeptAlignment = 16;
constexpr size_t kFirstTensor = kVariableAllocation + 1;

std::vector<Arrangement::Digit> nested_with_gaps(const Arrangement& arrangement) {
  std::vector<Arrangement::Digit> digits = arrangement.digits;
  std::erase_if(digits, [](const auto& digit) { return digit.extent <= 1 || digit.stride == 0; });
  std::ranges::sort(digits, std::greater{}, &Arrangement::Digit::stride);
  int64_t reach = 1;
  bool has_gaps = false;
  for (const auto& [extent, stride] : std::views::reverse(digits)) {
    if (stride < reach) return {};
    has_gaps |= stride > reach;
    reach += (extent - 1) * stride;
  }
  return has_gaps ? digits : std::vector<Arrangement::Digit>{};
}

}  // namespace

bool GlobalMemory::Tensor::has_element_at(uint64_t byte_address) const {
  if (byte_address - address >= bytes) return false;
  int64_t place = place_of(byte_address);
  for (const auto& [extent, stride] : nested) {
    if (place / stride >= extent) return false;
    place %= stride;
  }
  return nested.empty() || place == 0;
}

bool GlobalMemory::Allocation::has_element_at(uint64_t byte_address) const {
  return std::ranges::any_of(tensors,
                             [&](const Tensor& each) { return each.has_element_at(byte_address); });
}

const GlobalMemory::Tensor& GlobalMemory::Allocation::tensor_at(uint64_t byte_address,
                                                                Site site) const {
  return *std::ranges::max_element(tensors, {}, [&](const Tensor& each) {
    return std::pair(memory->name_at(site, each.parameter) != nullptr,
                     each.has_element_at(byte_address));
  });
}

std::string GlobalMemory::Allocation::name_of(uint64_t byte_address, Site site) const {
  if (tensors.empty())
    return message("element {} of {}", static_cast<int64_t>(byte_address - address), name);
  const Tensor& tensor = tensor_at(byte_address, site);
  const int64_t place = tensor.place_of(byte_address);
  const auto indices = subscripts(tensor.arrangement, place);
  const std::string element = indices.empty() ? message("element {} of {}", place, tensor.name)
                                              : tensor.name + indices.front();
  const std::string* view = memory->name_at(site, tensor.parameter);
  return view == nullptr || *view == tensor.name ? element : message("{} ({})", *view, element);
}

int64_t GlobalMemory::Allocation::elements_at(uint64_t byte_address, Site site) const {
  if (tensors.empty()) return static_cast<int64_t>(bytes);
  const Tensor& tensor = tensor_at(byte_address, site);
  return tensor.place_of(tensor.address + tensor.bytes);
}

GlobalMemory::GlobalMemory(const Artifact& artifact, const Program& program, const Launch& launch,
                           int warps_per_cta)
    : names_(artifact.names),
      program_(program),
      parameters_(program.parameter_bytes),
      constants_(program.constant_memory),
      variables_(program.global_variables) {
  add("the kernel's parameters", parameters_.data(), parameters_.size());
  add("constant memory", constants_.data(), constants_.size());
  add_shadow(add("the module's variables", variables_.data(), variables_.size()), warps_per_cta);
  add_tensors(artifact, launch, warps_per_cta);
  write_parameters(artifact, program, launch);
}

const std::string* GlobalMemory::name_at(Site site, int parameter) const {
  if (const SourceNames::Use* use = program_.uses[site])
    for (const int buffer : use->buffers)
      if (names_.buffers[buffer].parameter == parameter) return &names_.buffers[buffer].name;
  return nullptr;
}

void GlobalMemory::seal(ClusterId cluster) {
  if (cluster >= sealed_.size()) sealed_.resize(cluster + size_t{1});
  sealed_[cluster] = true;
}

GlobalMemory::Allocation& GlobalMemory::add(std::string name, std::byte* host, uint64_t bytes,
                                            uint64_t misalignment) {
  const uint64_t address = allocation_origin(allocations_.size()) + misalignment;
  return allocations_.emplace_back(Allocation{this, std::move(name), address, bytes, host});
}

void GlobalMemory::add_shadow(Allocation& allocation, int warps_per_cta) {
  allocation.shadow.emplace(Memory::global, warps_per_cta).is_settled =
      [this](const Access& access) {
        return access.who.cluster < sealed_.size() && sealed_[access.who.cluster];
      };
}

void GlobalMemory::add_tensors(const Artifact& artifact, const Launch& launch, int warps_per_cta) {
  std::vector<TensorSpan> spans = launch.tensors;
  std::erase_if(spans, [](const TensorSpan& span) { return span.bytes == 0; });
  std::ranges::stable_sort(spans, {}, &TensorSpan::address);
  uint64_t end = 0;
  for (const TensorSpan& span : spans) {
    const Parameter& parameter = artifact.parameters.at(span.parameter);
    const auto& kind = std::get<TensorParameter>(parameter.kind);
    if (span.address >= end)
      add(parameter.name, std::bit_cast<std::byte*>(span.address), 0,
          span.address % kKeptAlignment);
    Allocation& allocation = allocations_.back();
    const auto host = std::bit_cast<uint64_t>(allocation.host);
    end = std::max(end, span.address + span.bytes);
    allocation.bytes = end - host;

    Tensor& tensor = allocation.tensors.emplace_back(
        Tensor{span.parameter, parameter.name, allocation.address + (span.address - host),
               span.bytes, bits_of(kind.dtype), kind.read_early});
    if (!launch.arrangements.empty()) tensor.arrangement = launch.arrangements.at(span.parameter);
    tensor.nested = nested_with_gaps(tensor.arrangement);
    allocation.has_gaps |= !tensor.nested.empty();
    if (kind.written && !allocation.shadow) add_shadow(allocation, warps_per_cta);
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
