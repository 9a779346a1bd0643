#include "runtime/sim/machine/global_memory.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <stdexcept>

#include "runtime/sim/demangle.h"
#include "runtime/sim/machine/subscript.h"
#include "runtime/sim/machine/tensor_map.h"
#include "runtime/sim/message.h"
#include "runtime/sim/module.h"

namespace ww::sim {
namespace {

// A tensor keeps this much of its host alignment, so that a misaligned view stays misaligned.
constexpr uint64_t kKeptAlignment = 16;
constexpr uint64_t kBufferAlignment = 4096;  // the same, of a buffer
// A host address this far outside an allocation is still taken to be meant for it.
constexpr uint64_t kLongestOverrun = 1 << 20;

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
    return message("byte {} of {}", static_cast<int64_t>(byte_address - address), demangle(name));
  const Tensor& tensor = tensor_at(byte_address, site);
  const int64_t place = tensor.place_of(byte_address);
  const auto indices = subscripts(tensor.arrangement, place);
  const std::string element = indices.empty() ? message("element {} of {}", place, tensor.name)
                                              : tensor.name + indices.front();
  const std::string* view = memory->name_at(site, tensor.parameter);
  return view == nullptr || *view == tensor.name ? element : message("{} ({})", *view, element);
}

std::string GlobalMemory::Allocation::size_at(uint64_t byte_address, Site site) const {
  if (tensors.empty()) return count_of(static_cast<int64_t>(bytes), "byte");
  const Tensor& tensor = tensor_at(byte_address, site);
  return count_of(tensor.place_of(tensor.address + tensor.bytes), "element");
}

GlobalMemory::GlobalMemory(const Artifact& artifact, const Program& program, const Launch& launch,
                           int warps_per_cta)
    : names_(artifact.names), program_(program), parameters_(program.parameter_bytes) {
  add("the kernel's parameters", parameters_.data(), parameters_.size()).space = Space::param;
  add_shadow(
      add("the grid's barrier", reinterpret_cast<std::byte*>(&workspace_), sizeof(workspace_)),
      warps_per_cta);
  add_tensors(artifact, launch, warps_per_cta);
  add_module(*program.module, warps_per_cta);
  if (allocations_.size() > allocation_index(kLocalWindow))
    throw std::invalid_argument(message("{} allocations are too many", allocations_.size()));
  for (size_t i = kWorkspaceAllocation + 1; i < allocations_.size(); ++i)
    by_host_.emplace_back(std::bit_cast<uint64_t>(allocations_[i].host), i);
  std::ranges::sort(by_host_);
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

void GlobalMemory::add_module(const Module& module, int warps_per_cta) {
  const auto add_span = [&](std::string_view name, std::span<std::byte> bytes, Space space) {
    Allocation& allocation = add(std::string(name), bytes.data(), bytes.size());
    allocation.space = space;
    if (space == Space::global) add_shadow(allocation, warps_per_cta);
  };
  for (const auto& [variable, bytes] : module.storage()) {
    add_span(variable->name, bytes, variable->space);
    allocations_.back().is_unset = module.is_unset(*variable);
  }
  if (!module.heap().empty()) add_span("the heap", module.heap(), Space::global);
}

void GlobalMemory::add_shadow(Allocation& allocation, int warps_per_cta) {
  allocation.shadow.emplace(Memory::global, warps_per_cta).is_settled =
      [this](const Access& access) {
        return access.who.cluster < sealed_.size() && sealed_[access.who.cluster];
      };
}

void GlobalMemory::add_tensors(const Artifact& artifact, const Launch& launch, int warps_per_cta) {
  std::vector<std::pair<Buffer, int>> buffers;  // with their parameters
  buffers.reserve(launch.tensors.size() + launch.buffers.size());
  for (const auto& [index, address, bytes] : launch.tensors) {
    const Parameter& parameter = artifact.parameters.at(index);
    const auto& kind = std::get<TensorParameter>(parameter.kind);
    buffers.emplace_back(
        Buffer{parameter.name, address, bytes, !kind.written, bits_of(kind.dtype),
               launch.arrangements.empty() ? Arrangement{} : launch.arrangements.at(index),
               kind.read_early},
        index);
  }
  for (const Buffer& buffer : launch.buffers) buffers.emplace_back(buffer, kNoParameter);
  std::ranges::stable_sort(buffers, {}, [](const auto& each) { return each.first.address; });

  uint64_t end = 0;
  for (const auto& [buffer, parameter] : buffers) {
    if (buffer.bytes == 0 && parameter != kNoParameter) continue;
    if (buffer.address >= end)
      add(buffer.name, std::bit_cast<std::byte*>(buffer.address), 0,
          buffer.address % (parameter == kNoParameter ? kBufferAlignment : kKeptAlignment));
    Allocation& allocation = allocations_.back();
    const auto host = std::bit_cast<uint64_t>(allocation.host);
    end = std::max(end, buffer.address + buffer.bytes);
    allocation.bytes = end - host;
    if (!buffer.read_only && !allocation.shadow) add_shadow(allocation, warps_per_cta);
    if (parameter == kNoParameter && buffer.arrangement.digits.empty()) continue;

    allocation.tensors.push_back({parameter, buffer.name,
                                  allocation.address + (buffer.address - host), buffer.bytes,
                                  buffer.element_bits, buffer.read_early, buffer.arrangement,
                                  nested_with_gaps(buffer.arrangement)});
    allocation.has_gaps |= !allocation.tensors.back().nested.empty();
  }
}

uint64_t GlobalMemory::from_host(uint64_t address) const {
  const auto after = std::ranges::upper_bound(by_host_, std::pair(address, SIZE_MAX));
  uint64_t resolved = address;
  uint64_t nearest = std::min(kLongestOverrun, address / 2);  // else it was meant to be null
  const auto consider = [&](uint64_t host, const Allocation& allocation) {
    const uint64_t last = host + allocation.bytes - 1;
    const uint64_t distance = address < host ? host - address : std::max(address, last) - last;
    if (distance >= nearest) return;
    nearest = distance;
    resolved = allocation.address + (address - host);
  };
  if (after != by_host_.begin()) consider(after[-1].first, allocations_[after[-1].second]);
  if (after != by_host_.end()) consider(after->first, allocations_[after->second]);
  return resolved;
}

void GlobalMemory::write_parameters(const Artifact& artifact, const Program& program,
                                    const Launch& launch) {
  if (launch.arguments.size() != program.parameters.size())
    throw std::invalid_argument(message("{} takes {}, but the launch has {}", artifact.entry,
                                        count_of(std::ssize(program.parameters), "parameter"),
                                        launch.arguments.size()));
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const Region& region = program.parameters[i];
    std::byte* const place = parameters_.data() + region.offset;
    const auto write = [&](const void* value, bool fits, std::string_view description) {
      if (!fits)
        throw std::invalid_argument(message("parameter {} has {} bytes, which does not suit {}",
                                            region.name, region.bytes, description));
      std::memcpy(place, value, region.bytes);
    };
    // Puts the simulator's own address in place of a tensor's, or null if the tensor is empty.
    const auto translate = [&](const PassedArgument* passed, size_t offset) {
      if (passed == nullptr) return;
      const auto span =
          std::ranges::find(launch.tensors, passed->parameter, &TensorSpan::parameter);
      if (span == launch.tensors.end()) return;
      if (offset + sizeof(uint64_t) > region.bytes) write(nullptr, false, "a tensor's address");
      const uint64_t address = span->bytes > 0 ? from_host(span->address) : 0;
      std::memcpy(place + offset, &address, sizeof(address));
    };
    const EntryArgument* source = artifact.arguments.empty() ? nullptr : &artifact.arguments.at(i);
    if (const auto* map = std::get_if<TensorMap>(&launch.arguments[i])) {
      const auto object = TensorMapObject::encode(*map, from_host(map->address));
      write(&object, region.bytes == sizeof(object), "a tensor map");
    } else if (const auto* bytes = std::get_if<StructBytes>(&launch.arguments[i])) {
      write(bytes->data(), region.bytes == bytes->size(), message("{}", bytes->size()));
      if (const auto* layout = std::get_if<StructArgument>(source))
        for (const auto& [offset, value] : layout->fields)
          translate(std::get_if<PassedArgument>(&value), offset);
    } else {
      write(&std::get<uint64_t>(launch.arguments[i]), region.bytes <= sizeof(uint64_t), "a scalar");
      translate(std::get_if<PassedArgument>(source), 0);
    }
  }
}

}  // namespace ww::sim
