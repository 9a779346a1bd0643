// A memory access as the race checker sees it: who made it, by which path, and on which bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/sim/check/report.h"

namespace ww::sim {

// The checker divides every memory into lines of 128 cells. In shared and global memory a cell is a
// byte. In tensor memory a line is a column, and its cells are the 128 lanes.
constexpr int kLineCells = 128;
__extension__ using Cells [[gnu::aligned(8)]] = unsigned __int128;

constexpr Cells cell_range(int first, int count) {
  return (count == kLineCells ? ~Cells{0} : (Cells{1} << count) - 1) << first;
}

inline int first_cell(Cells cells) {
  const auto low = static_cast<uint64_t>(cells);
  return low != 0 ? std::countr_zero(low)
                  : 64 + std::countr_zero(static_cast<uint64_t>(cells >> 64));
}

// The cells that one operation touches.
class Footprint {
 public:
  struct Piece {
    uint64_t line;
    Cells cells;
  };

  void add(uint64_t address, uint64_t count) {
    while (count > 0) {
      const uint64_t first = address % kLineCells;
      const uint64_t taken = std::min(count, kLineCells - first);
      add_cells(address / kLineCells, cell_range(static_cast<int>(first), static_cast<int>(taken)));
      address += taken;
      count -= taken;
    }
  }

  // Sixteen aligned bytes.
  void add_chunk(uint64_t address) {
    add_cells(address / kLineCells, Cells{0xFFFF} << address % kLineCells);
  }

  void add_cells(uint64_t line, Cells cells) {
    if (!pieces_.empty() && pieces_.back().line == line)
      pieces_.back().cells |= cells;
    else
      pieces_.push_back({line, cells});
  }

  void clear() { pieces_.clear(); }
  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  std::vector<Piece> pieces_;
};

enum class Path : uint8_t {
  // On a strand, in the generic proxy.
  thread,
  barrier,  // the word of a live mbarrier
  cp_async,
  // On a timeline, in the generic proxy.
  remote_store,  // st.async and red.async
  // On a timeline, in the async proxy.
  bulk_load,
  bulk_store,
  launch_reply,
  wgmma,
  mma_operand,
  mma_accumulator,
  tmem_copy,
  // On a timeline, in tensor memory only.
  tmem_load,
  tmem_store,
  tmem_free,
};

constexpr bool is_on_strand(Path path) { return path <= Path::cp_async; }
constexpr bool is_async_proxy(Path path) { return path >= Path::bulk_load; }

// A copy that lands on a barrier is over once its phase is, but what it wrote can be seen only by
// whoever has acquired that phase. So it has a time on the barrier's strand too.
constexpr uint16_t kNoLanding = UINT16_MAX;

struct Access {
  static constexpr uint8_t kShared = 0xFF;

  Witness who;
  uint32_t actor = 0;  // a Strand or a Timeline, by `path`
  Time time = 0;
  Path path = Path::thread;
  Scope scope = Scope::none;
  bool reads : 1 = false;
  bool writes : 1 = false;
  bool changes_nothing : 1 = false;   // a store of what was there already
  bool may_be_unwritten : 1 = false;  // a read whose value may be discarded
  bool is_undefined : 1 = false;      // a store of a value that was itself never written
  // PTX lets volatile accesses race, as it does relaxed ones. But in shared memory most of them
  // move ordinary data, and only those that are part of some signalling are meant to.
  bool is_volatile_data : 1 = false;
  bool is_signal : 1 = false;

  // Consecutive lanes take turns, 2^`lane_shift` bytes each, and the first has a turn at cell
  // `origin`. With kShared, every lane touches every cell.
  uint8_t lane_shift = kShared;
  uint8_t origin = 0;
  uint16_t landing = kNoLanding;

  [[nodiscard]] Lanes lanes_at(int cell) const {
    if (lane_shift == kShared) return who.lanes;
    const int count = std::popcount(who.lanes);
    const int turn = (cell + (count << lane_shift) - origin) >> lane_shift;
    return lane_bit(first_lane(who.lanes) + turn % count);
  }

  [[nodiscard]] bool has_lanes_of(const Access& other) const {
    return who.lanes == other.who.lanes && lane_shift == other.lane_shift && origin == other.origin;
  }

  [[nodiscard]] bool has_strength_of(const Access& other) const {
    return scope == other.scope && is_volatile_data == other.is_volatile_data &&
           is_signal == other.is_signal;
  }

  // Whether the two need an order, however strong they are.
  [[nodiscard]] bool shares_volatile_data_with(const Access& other) const {
    return (is_volatile_data || other.is_volatile_data) && !is_signal && !other.is_signal;
  }

  [[nodiscard]] bool has_warp_of(const Access& other) const {
    return who.warp == other.who.warp && who.cluster == other.who.cluster;
  }
};

}  // namespace ww::sim
