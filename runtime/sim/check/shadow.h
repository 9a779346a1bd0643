// The history of a memory, kept so that each new access can be judged against it.
//
// A line holds a few records, each an access with the mask of cells for which it still matters: the
// last write to each cell, and each actor's last read since. A TMA tile costs one record a line,
// and so does a warp's coalesced store.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/sim/check/access.h"

namespace ww::sim {

enum class Memory : uint8_t { shared, global, tensor };

// What an access is judged by.
struct Vantage {
  const Clock& clock;
  const Horizon* tcgen05_fenced = nullptr;  // the clock at the last fence::after_thread_sync
};

struct Conflict {
  Rule rule;
  uint64_t address;
  std::optional<Access> earlier;  // none for unwritten memory
};

// Completion and fence::before_thread_sync are told apart by giving each tcgen05 unit two
// consecutive timelines.
constexpr Timeline fenced_timeline(Timeline unit) { return unit + 1; }

class Shadow {
 public:
  Shadow(Memory memory, int warps_per_cta) : memory_(memory), warps_per_cta_(warps_per_cta) {}

  // Judges the access and records it. Keeps the gravest conflict in `worst`.
  void touch(const Footprint::Piece& piece, const Access& access, const Vantage& vantage,
             std::optional<Conflict>& worst);
  void forget(const Footprint::Piece& piece);

 private:
  struct Record {
    Cells cells;
    Access access;
  };
  using Line = std::vector<Record>;
  static constexpr uint64_t kPageLines = 128;

  Line& records_of(uint64_t line);
  [[nodiscard]] bool are_morally_strong(const Access& a, const Access& b) const;
  [[nodiscard]] std::optional<Rule> judge(const Access& earlier, const Access& later, Cells overlap,
                                          const Vantage& vantage) const;
  static void insert(Line& line, Cells cells, const Access& access);

  Memory memory_;
  int warps_per_cta_;
  std::vector<std::unique_ptr<std::array<Line, kPageLines>>> pages_;
};

}  // namespace ww::sim
