// How actions reach memory: through its bounds and alignment, and past the race checker.
#pragma once

#include <cstddef>
#include <optional>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {

constexpr uint64_t kSectorBytes = 32;

// An operand such as [%r1+16].
struct Address {
  Space space = Space::generic;
  Operand base;
  uint64_t offset = 0;

  [[nodiscard]] uint64_t of(const Warp& warp, int lane) const {
    const uint64_t sum = warp.registers.get(base, lane) + offset;
    return base.wide ? sum : static_cast<uint32_t>(sum);
  }
};

// Where an address leads: to a CTA's shared memory, to an allocation, or else to local memory.
struct Location {
  std::byte* data = nullptr;
  uint64_t address = 0;  // an offset, for shared memory
  Cta* cta = nullptr;
  GlobalMemory::Allocation* allocation = nullptr;

  // Whether one thread's write here could reach another.
  [[nodiscard]] bool can_race() const {
    return cta != nullptr || (allocation != nullptr && allocation->shadow);
  }
  [[nodiscard]] bool is_local() const { return cta == nullptr && allocation == nullptr; }
  // As the line at `site` calls it.
  [[nodiscard]] std::string name(Site site) const;
};

struct Span {
  uint64_t bytes;
  uint64_t alignment;
  bool written;
};

constexpr Span kBarrierWord{8, 8, true};

// Faults unless the bytes exist, are aligned, and may be written if they are to be.
Location locate(Warp& warp, int lane, Space space, uint64_t address, const Span& span);

// Reports an address that is undefined, or was made from an index out of bounds.
void check_pointer(Warp& warp, int lane, const Address& address);

inline Location locate(Warp& warp, int lane, const Address& address, const Span& span) {
  if (warp.marks.reads_undefined() || !warp.strays.empty()) check_pointer(warp, lane, address);
  return locate(warp, lane, address.space, address.of(warp, lane), span);
}

// The same, for an operand that must be in shared memory.
Location locate_shared(Warp& warp, int lane, const Address& address, const Span& span);

// The barrier at an address. If it is not initialised, that is reported, the instruction is set to
// be retried once it is, and the result is null.
MBarrier* live_barrier(Warp& warp, int lane, Cta& cta, uint32_t offset);
// Each lane's, or nothing if the instruction is to be retried.
std::optional<PerLane<MBarrier*>> live_barriers(Warp& warp, Lanes lanes, const Address& address);

Access thread_access(const Warp& warp, Lanes lanes, Touch touch, Scope scope = Scope::none);
// An operation that is in flight until `end`.
Access async_access(const Warp& warp, Lanes lanes, Path path, Event end, Touch touch);

// Show an access to the race checker. By default it is judged by the clock of its first lane.
// Each returns whether some of the shared or tensor memory was unwritten.
bool touch_shared(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access,
                  const Clock* clock = nullptr);
bool touch_tensor_memory(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access);
bool touch(Warp& warp, const Location& location, uint64_t bytes, const Access& access);

}  // namespace ww::sim
