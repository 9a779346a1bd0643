// The simulated GPU's addresses.
//
// A 32-bit shared address is `rank << 24 | offset`, as on an H100, and offsets below 1024 are
// reserved. A generic address is a shared or local one plus its window's base, or else global.
//
// A global address is the host's own for the same byte, or else one of the simulator's, which is
// what a kernel is given for a tensor parameter.
#pragma once

#include <cstdint>

namespace ww::sim {

constexpr uint32_t align_up(uint32_t value, uint32_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

constexpr int kRankShift = 24;
constexpr uint32_t kSharedOffsetMask = (1U << kRankShift) - 1;
constexpr uint32_t kSharedBase = 1024;

constexpr uint64_t kSharedWindow = uint64_t{1} << 62;
constexpr uint64_t kLocalWindow = uint64_t{1} << 61;
// Where cvta.local sends an address that was generic already. Nothing is there.
constexpr uint64_t kTwiceConvertedWindow = uint64_t{1} << 63;
constexpr bool in_window(uint64_t address, uint64_t window) {
  return (address - window) >> 32 == 0;
}

constexpr uint64_t kFirstOwnAddress = uint64_t{1} << 57;  // past all of the host's

// Allocations lie terabytes apart, so that no stray index carries from one into another.
constexpr int kAllocationShift = 42;
constexpr uint64_t allocation_origin(uint64_t index) {
  return kFirstOwnAddress + ((2 * index + 1) << (kAllocationShift - 1));
}
constexpr uint64_t allocation_index(uint64_t address) {
  return (address - kFirstOwnAddress) >> kAllocationShift;
}

// The allocations that every launch has. Its tensors and buffers follow.
enum FixedAllocation : uint8_t { kParameterAllocation, kWorkspaceAllocation };

// What a pointer to a module's function holds. No memory is there.
constexpr uint64_t function_address(uint64_t index) { return 3 * kSharedWindow + 16 * index; }

}  // namespace ww::sim
