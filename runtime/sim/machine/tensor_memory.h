#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "runtime/sim/check/shadow.h"
#include "runtime/sim/machine/warp.h"

namespace ww::sim {

struct TmemAddress {
  int lane;
  int column;

  explicit TmemAddress(uint64_t bits)
      : lane(static_cast<int>(bits >> 16 & 0xFFFF)), column(static_cast<int>(bits & 0xFFFF)) {}
};

// A CTA's tensor memory. It is stored column by column, so that a warp's 32 lanes are adjacent.
class TensorMemory {
 public:
  static constexpr int kLanes = 128;
  static constexpr int kColumns = 512;  // an exclusive allocation may have more

  explicit TensorMemory(int warps_per_cta);

  Shadow shadow;

  float* cell(int lane, int column) { return &columns_[column].cells[lane]; }
  [[nodiscard]] uint32_t bits(int lane, int column) const {
    return std::bit_cast<uint32_t>(columns_[column].cells[lane]);
  }
  void set_bits(int lane, int column, uint32_t bits) {
    *cell(lane, column) = std::bit_cast<float>(bits);
  }

  // The first column of a free range, if there is one. An exclusive allocation is the only one.
  [[nodiscard]] std::optional<int> find_room(int columns, bool exclusive) const;
  void allocate(const Warp& warp, int first, int columns, bool exclusive);
  // Returns false, having reported it, if that is not an allocation.
  bool free(const Warp& warp, int first, int columns, bool exclusive);
  void relinquish() { relinquished_ = true; }

  // Faults unless the columns exist, and reports unless they are allocated.
  void require_allocated(const Warp& warp, Lanes lanes, int first, int columns) const;
  void check_all_freed(Reports& reports) const;
  [[nodiscard]] int allocated_columns() const;
  [[nodiscard]] size_t allocation_count() const { return allocations_.size(); }

 private:
  struct Allocation {
    int columns;
    Witness who;
    bool exclusive;
  };

  struct alignas(64) Column {
    std::array<float, kLanes> cells;
    Column() { cells.fill(std::numeric_limits<float>::quiet_NaN()); }
  };

  std::vector<Column> columns_;
  std::map<int, Allocation> allocations_;  // by first column
  std::optional<Witness> last_freer_;
  int last_request_ = std::numeric_limits<int>::max();
  bool relinquished_ = false;
};

}  // namespace ww::sim
