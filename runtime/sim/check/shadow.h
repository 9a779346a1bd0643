// The history of a memory, kept so that each new access can be judged against it.
//
// A line holds a few records, each an access with the mask of cells for which it still matters: the
// last write to each cell, and each actor's last read since. A TMA tile costs one record a line,
// and so does a warp's coalesced store. Where reads or atomics pile up, they move into crowds.
#pragma once

#include <array>
#include <forward_list>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/sim/check/crowd.h"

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
  std::optional<Access> earlier;  // for unwritten memory, an undefined store if any
  bool is_unacquired = false;     // a copy was waited for, but only by a relaxed wait
};

// Completion and fence::before_thread_sync are told apart by giving each tcgen05 unit two
// consecutive timelines.
constexpr Timeline fenced_timeline(Timeline unit) { return unit + 1; }

class Shadow {
 public:
  // `rank` is that of the CTA whose memory it is.
  Shadow(Memory memory, int warps_per_cta, int rank = 0)
      : memory_(memory), warps_per_cta_(warps_per_cta), rank_(rank) {}

  Crowd::IsSettled is_settled = [](const Access&) { return false; };

  // Judges the access and records it. Keeps the gravest conflict in `worst`, and returns whether
  // any of the cells was unwritten.
  bool touch(const Footprint::Piece& piece, const Access& access, const Vantage& vantage,
             std::optional<Conflict>& worst);
  [[nodiscard]] Cells unwritten(const Footprint::Piece& piece);
  // The store that left an undefined value in a cell, if one did.
  [[nodiscard]] std::optional<Access> undefined_store(uint64_t address);
  void forget(const Footprint::Piece& piece);

 private:
  struct Line {
    std::vector<Record> records;
    std::forward_list<Crowd> crowds;
  };
  static constexpr uint64_t kPageLines = 128;

  Line& records_of(uint64_t line);
  [[nodiscard]] Scope scope_between(const Access& a, const Access& b) const;
  [[nodiscard]] Domain domain_of(const Access& access) const;
  [[nodiscard]] std::optional<Rule> judge_on_strand(const Access& earlier, const Access& later,
                                                    Cells overlap, const Clock& clock) const;
  [[nodiscard]] std::optional<Rule> judge(const Access& earlier, const Access& later, Cells overlap,
                                          const Vantage& vantage) const;
  // Gives the cells of the piece that any of the records had written.
  Cells confront(std::vector<Record>& records, const Footprint::Piece& piece, const Access& access,
                 const Vantage& vantage, std::optional<Conflict>& worst) const;
  void insert(Line& line, Cells cells, const Access& access) const;
  void move_into_crowds(Line& line) const;

  Memory memory_;
  int warps_per_cta_;
  int rank_;
  std::vector<std::unique_ptr<std::array<Line, kPageLines>>> pages_;
};

}  // namespace ww::sim
