// How actions reach memory: bounds, alignment, counters and the race checker, in one place.
#pragma once

#include <cstddef>
#include <optional>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {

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
};

struct Span {
  uint64_t bytes;
  uint64_t alignment;
  bool written;
};

// Faults unless the bytes exist, are aligned, and may be written if they are to be.
Location locate(Warp& warp, int lane, Space space, uint64_t address, const Span& span);

inline Location locate(Warp& warp, int lane, const Address& address, const Span& span) {
  return locate(warp, lane, address.space, address.of(warp, lane), span);
}

// The same, for an operand that must be in shared memory.
Location locate_shared(Warp& warp, int lane, const Address& address, const Span& span);

// The barrier at an address. If it is not initialised, that is reported, the instruction is set to
// be retried once it is, and the result is null.
MBarrier* live_barrier(Warp& warp, int lane, Cta& cta, uint32_t offset);
// Each lane's, or nothing if the instruction is to be retried.
std::optional<PerLane<MBarrier*>> live_barriers(Warp& warp, Lanes lanes, const Address& address);

Access thread_access(const Warp& warp, Lanes lanes);
// An operation that is in flight until `end`.
Access async_access(const Warp& warp, Lanes lanes, Path path, Event end, Touch touch);

// Show an access to the race checker. By default it is judged by the clock of its first lane.
void touch_shared(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access,
                  const Clock* clock = nullptr);
void touch_tensor_memory(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access);
void touch_global(Warp& warp, const Footprint& footprint, const Access& access);
void touch(Warp& warp, const Location& location, uint64_t bytes, const Access& access);

// One instruction's access, with each lane at an address of its own.
class WarpAccess {
 public:
  WarpAccess(Warp& warp, Lanes lanes, const Address& address, const Span& span);

  const Location& operator[](int lane) const { return locations_[lane]; }
  [[nodiscard]] bool reaches_global() const { return global_ != 0; }
  [[nodiscard]] Lanes beyond_thread() const { return global_ | shared_; }

  // Stores a lane's bytes, noting whether they change anything.
  void store(int lane, const void* value);

  // Counts and checks the access; `access` stands for any one lane.
  void finish(const Access& access);

 private:
  void count(const Access& access) const;
  void check(Access access) const;
  void touch_run(Location start, int count, Access access) const;
  [[nodiscard]] uint64_t count_bank_conflicts() const;

  Warp& warp_;
  uint32_t bytes_;
  Lanes global_ = 0, shared_ = 0;
  Lanes unchanged_ = 0;
  PerLane<Location> locations_;
};

}  // namespace ww::sim
