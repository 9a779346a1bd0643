#include "runtime/cudart/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cctype>
#include <ranges>
#include <utility>

#include "runtime/cudart/device.h"
#include "runtime/cudart/errors.h"

namespace ww::cudart {
namespace {

constexpr uint64_t kArenaBytes = uint64_t{1} << 42;
constexpr uint64_t kUnit = 1 << 16;  // a whole number of any host's pages
constexpr uint64_t kLeastGap = 1 << 20;
constexpr size_t kRememberedFrees = 64;

constexpr uint64_t whole_units(uint64_t bytes) { return (bytes + kUnit - 1) / kUnit * kUnit; }

bool mentions(std::string_view text, std::string_view name) {
  for (size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1))
    if (const size_t end = at + name.size(); end == text.size() || std::isdigit(text[end]) == 0)
      return true;
  return false;
}

}  // namespace

Memory::Arena::Arena()
    : base(static_cast<std::byte*>(mmap(nullptr, kArenaBytes, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}

Memory::Opening::Opening(const Memory& memory) : memory_(memory) {
  mprotect(memory.device_.base, memory.device_.used, PROT_READ | PROT_WRITE);
}

Memory::Opening::~Opening() { mprotect(memory_.device_.base, memory_.device_.used, PROT_NONE); }

void* Memory::allocate(Kind kind, uint64_t bytes, const Call& call) {
  if (bytes == 0) return nullptr;
  if (bytes > free_bytes()) throw Refusal{Status::out_of_memory};
  Arena& arena = kind == Kind::device ? device_ : shared_with_host_;
  const uint64_t gap = std::max(whole_units(bytes), kLeastGap);
  const uint64_t end = arena.used + gap + whole_units(bytes) + gap;
  if (arena.base == MAP_FAILED || end > kArenaBytes)
    throw Lacking("the simulator has no address space left for this allocation");
  if (kind != Kind::device) mprotect(arena.base, end, PROT_READ | PROT_WRITE);
  std::byte* first = arena.base + std::exchange(arena.used, end) + gap;
  add(kind, {first, bytes}, call);
  used_bytes_ += bytes;
  return first;
}

void Memory::register_host(std::span<std::byte> bytes, const Call& call) {
  if (bytes.data() == nullptr || bytes.empty())
    throw Refusal{Status::invalid_value, "there is no memory to register"};
  const uint64_t first = address_of(bytes.data());
  if (holding(first) != nullptr ||
      live_.lower_bound(first) != live_.lower_bound(first + bytes.size()))
    throw Refusal{Status::already_registered};
  add(Kind::registered, bytes, call);
}

void Memory::add(Kind kind, std::span<std::byte> bytes, const Call& call) {
  live_[address_of(bytes.data())] = {kind, bytes, message("allocation {}", ++count_), call};
}

void Memory::add_variable(std::string name, std::span<std::byte> bytes) {
  live_[address_of(bytes.data())] = {Kind::variable, bytes, std::move(name)};
}

const Allocation& Memory::starting_at(const void* pointer,
                                      std::initializer_list<Kind> kinds) const {
  const uint64_t address = address_of(pointer);
  const Allocation* found = holding(address);
  if (const Allocation* freed = found == nullptr ? freed_at(address) : nullptr)
    throw Refusal{Status::invalid_value, message("{} has been freed already", freed->name)};
  if (found == nullptr)
    throw Refusal{Status::invalid_value, "the pointer is not of a live allocation of CUDA's"};
  if (found->address() != address)
    throw Refusal{Status::invalid_value, message("the pointer is {} bytes into {}",
                                                 address - found->address(), found->name)};
  if (std::ranges::count(kinds, found->kind) == 0)
    throw Refusal{Status::invalid_value, message("{} is not this call's to free", found->name)};
  return *found;
}

void Memory::release(const Allocation& allocation, const Call& call) {
  if (allocation.kind != Kind::registered) {
    madvise(allocation.bytes.data(), whole_units(allocation.bytes.size()), MADV_DONTNEED);
    used_bytes_ -= allocation.bytes.size();
    freed_.emplace_back(allocation).freed = call;
    if (freed_.size() > kRememberedFrees) freed_.pop_front();
  }
  live_.erase(allocation.address());
}

void Memory::release_all(const Call& call) {
  for (auto next = live_.begin(); next != live_.end();)
    if (const Allocation& each = (next++)->second; each.kind != Kind::variable) release(each, call);
}

const Allocation* Memory::holding(uint64_t address) const {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  const Allocation& before = std::prev(after)->second;
  return address - before.address() < before.bytes.size() ? &before : nullptr;
}

const Allocation* Memory::freed_at(uint64_t address) const {
  for (const Allocation& each : freed_)
    if (address - each.address() < each.bytes.size()) return &each;
  return nullptr;
}

const Allocation* Memory::holding_all(const void* first, uint64_t bytes,
                                      std::string_view side) const {
  const uint64_t address = address_of(first);
  const auto refuse = [&](std::string_view fault) {
    throw Refusal{Status::invalid_value, message("the {} {}", side, fault)};
  };
  if (first == nullptr) refuse("is a null pointer");
  const Allocation* found = holding(address);
  if (found == nullptr) {
    if (const Allocation* freed = freed_at(address))
      refuse(message("is in {}, which has been freed", freed->name));
    if (device_.holds(address) || shared_with_host_.holds(address)) refuse("is in no allocation");
  } else if (const uint64_t offset = address - found->address();
             bytes > found->bytes.size() - offset) {
    refuse(message("is {} bytes from byte {} of {}, which has {}", bytes, offset, found->name,
                   found->bytes.size()));
  }
  return found;
}

uint64_t Memory::free_bytes() const { return Device::kMemoryBytes - used_bytes_; }

std::vector<Party> Memory::origins(std::string_view text) const {
  std::vector<Party> parties;
  const auto consider = [&](const Allocation& each) {
    if (each.kind == Kind::variable || !mentions(text, each.name)) return;
    parties.push_back(Party::host(std::string(each.made.name),
                                  message("makes {}, of {} bytes", each.name, each.bytes.size()),
                                  each.made));
    if (!each.freed.name.empty())
      parties.push_back(Party::host(std::string(each.freed.name), "frees it", each.freed));
  };
  std::ranges::for_each(std::views::values(live_), consider);
  std::ranges::for_each(freed_, consider);
  return parties;
}

}  // namespace ww::cudart
