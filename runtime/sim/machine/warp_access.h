#pragma once

#include "runtime/sim/machine/memory_access.h"

namespace ww::sim {

// One instruction's access, with each lane at an address of its own.
class WarpAccess {
 public:
  WarpAccess(Warp& warp, Lanes lanes, const Address& address, const Span& span);
  WarpAccess(Warp& warp, Lanes lanes, Space space, const PerLane<uint64_t>& addresses,
             const Span& span);

  const Location& operator[](int lane) const { return locations_[lane]; }
  [[nodiscard]] bool reaches_global() const { return global_ != 0; }
  [[nodiscard]] Lanes beyond_thread() const { return global_ | shared_; }
  [[nodiscard]] Lanes shared() const { return shared_; }
  [[nodiscard]] Lanes local() const { return local_; }

  // Stores a lane's bytes, noting whether they change anything.
  void store(int lane, const void* value);

  // Up to eight bytes from `offset` into a lane's weak store are not all defined. Returns whether
  // the memory will keep track of that, which it starts to do in `finish`.
  bool keeps_undefined(int lane, uint32_t offset, uint32_t bytes, Undefined undefined);

  // Counts and checks the access; `access` stands for any one lane.
  void finish(const Access& access);

  // After that, for a read that `may_be_unwritten`: the lanes that may have found it so, and the
  // bits that are, among up to eight bytes from `offset` into a lane's access.
  [[nodiscard]] Lanes maybe_unwritten() const { return maybe_unwritten_; }
  [[nodiscard]] Undefined unwritten(int lane, uint32_t offset, uint32_t bytes) const;

 private:
  void add(int lane, const Location& location);
  void count(const Access& access) const;
  void check(Access access);
  void mark_undefined(Access access) const;
  void check_gaps() const;
  void log_constants(const Access& access) const;
  void show_loop_watch() const;
  void touch_run(Location start, int count, Access access);
  [[nodiscard]] uint64_t count_bank_conflicts() const;

  Warp& warp_;
  uint32_t bytes_;
  Lanes global_ = 0, shared_ = 0, local_ = 0, constant_ = 0;
  Lanes unchanged_ = 0, maybe_unwritten_ = 0;
  PerLane<Location> locations_;
  std::vector<std::pair<int, uint32_t>> undefined_;  // lanes, and masks of their bytes
};

}  // namespace ww::sim
