#include "runtime/sim/module.h"

#include <algorithm>
#include <cstring>

#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

constexpr uint64_t kGap = 4096;  // between variables, so that an index past one is not in the next
constexpr uint64_t kMaxBytes = uint64_t{1} << 30;
constexpr uint64_t kHeapBytes = uint64_t{1} << 28;
constexpr uint64_t kHeapAlignment = 16;

}  // namespace

Module::Module(std::string ptx) : text_(std::move(ptx)), syntax_(ptx::read(text_)) {
  const auto add = [&](const ptx::Variable& variable) {
    if (variable.space != Space::global && variable.space != Space::constant) return false;
    places_[&variable] = storage_.size();
    storage_.push_back({&variable});
    return true;
  };
  const auto add_own = [&](const ptx::Function& function) {
    for (const ptx::Block& block : function.blocks)
      for (const auto& [name, variable] : block.variables) add(variable);
  };
  for (const ptx::Variable& variable : syntax_.variables)
    if (add(variable)) named_[variable.name] = storage_.size() - 1;
  std::ranges::for_each(syntax_.kernels, add_own);
  for (const auto& [name, function] : syntax_.functions) {
    add_own(function);
    functions_.emplace(&function, function_address(functions_.size()));
  }
  lay_out();
  for (const Storage& each : storage_) initialize(each);
}

void Module::lay_out() {
  uint64_t total = 0;
  for (const auto& [variable, bytes] : storage_) {
    total += variable->bytes + 2 * std::max<uint64_t>(kGap, variable->alignment);
    if (total > kMaxBytes)
      throw PtxError(variable->line, message("{} does not fit its state space", variable->name));
  }
  const uint64_t heap_bytes = syntax_.functions.contains("malloc") ? kHeapBytes : 0;
  // The host gives calloc's pages only when they are used.
  memory_.reset(std::calloc(total + heap_bytes + 2 * kGap, 1));
  if (!memory_) throw std::bad_alloc();

  auto* next = static_cast<std::byte*>(memory_.get());
  const auto take = [&](uint64_t bytes, uint64_t alignment) {
    std::byte* first = next + -std::bit_cast<uint64_t>(next) % std::max(alignment, kGap);
    next = first + bytes + kGap;
    return std::span(first, bytes);
  };
  for (auto& [variable, bytes] : storage_) bytes = take(variable->bytes, variable->alignment);
  heap_ = take(heap_bytes, kHeapAlignment);
}

void Module::initialize(const Storage& storage) const {
  std::ranges::copy(storage.variable->initial, storage.bytes.begin());
  for (const auto& [name, addend, offset, bytes, shift] : storage.variable->references) {
    // What another file defines is null here, and so faults where it is used.
    const uint64_t address = (address_of(name).value_or(0) + addend) >> shift;
    std::memcpy(storage.bytes.data() + offset, &address, bytes);
  }
}

std::optional<std::span<std::byte>> Module::variable(std::string_view name) {
  const auto found = named_.find(name);
  if (found == named_.end()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  given_to_host_.insert(storage_[found->second].variable);
  return storage_[found->second].bytes;
}

uint64_t Module::address_of(const ptx::Variable& variable) const {
  return std::bit_cast<uint64_t>(storage_[places_.at(&variable)].bytes.data());
}

std::optional<uint64_t> Module::address_of(std::string_view name) const {
  if (const auto found = named_.find(name); found != named_.end())
    return address_of(*storage_[found->second].variable);
  if (const ptx::Function* function = syntax_.find_function(name)) return functions_.at(function);
  return std::nullopt;
}

bool Module::is_unset(const ptx::Variable& variable) const {
  const std::scoped_lock lock(mutex_);
  return variable.space == Space::constant && variable.initial.empty() &&
         !given_to_host_.contains(&variable);
}

uint64_t Module::allocate(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes >= heap_.size() - heap_used_) return 0;
  const auto address = std::bit_cast<uint64_t>(&heap_[heap_used_]);
  heap_used_ += (bytes / kHeapAlignment + 1) * kHeapAlignment;
  heap_blocks_.insert(address);
  return address;
}

bool Module::release(uint64_t address) {
  const std::scoped_lock lock(mutex_);
  return heap_blocks_.erase(address) > 0;
}

}  // namespace ww::sim
