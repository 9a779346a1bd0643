// Copies between tensor memory and registers. Each shape of tcgen05.ld and tcgen05.st is a fixed
// pattern of lanes and columns; the rule lays the patterns over the two layouts, and takes the
// longest that fits at each register.
#include <algorithm>
#include <bit>

#include "compiler/analysis/registers.h"
#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/warpgroups.h"

namespace ww::compiler {
namespace {

constexpr int kMaxRegisters = 128;

// ptxas wants one instruction, and some room beside it, to fit the registers that a thread enters
// with, whatever setmaxnreg gives it later.
int longest_access(const TileSite& site) {
  constexpr int kRoom = 24;
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(
      std::clamp(entry_registers(site.kernel, site.target) - kRoom, 4, kMaxRegisters))));
}

struct Cell {
  int64_t lane = 0;
  int64_t column = 0;
  bool operator==(const Cell&) const = default;
  Cell operator+(const Cell& other) const { return {lane + other.lane, column + other.column}; }
};

struct Pattern {
  const char* shape;
  int lanes;
  int registers;  // for each repeat
  Cell (*cell)(int64_t thread, int64_t word);
};

constexpr auto kPatterns = std::to_array<Pattern>({
    {"32x32b", 32, 1, [](int64_t t, int64_t r) { return Cell{t, r}; }},
    {"16x256b", 16, 4,
     [](int64_t t, int64_t r) {
       return Cell{t / 4 + 8 * (r / 2 % 2), 8 * (r / 4) + 2 * (t % 4) + r % 2};
     }},
    {"16x128b", 16, 2,
     [](int64_t t, int64_t r) { return Cell{t / 4 + 8 * (r % 2), 4 * (r / 2) + t % 4}; }},
    {"16x64b", 16, 1,
     [](int64_t t, int64_t r) { return Cell{t / 4 + 8 * (t % 2), 2 * r + t / 2 % 2}; }},
});

// Where each thread's elements lie in tensor memory, with columns counted in elements.
class Placement {
 public:
  Placement(const Tile& tmem, const Fragment& fragment) : slots_(fragment.slots()) {
    for (int d = 0; d < tmem.rank(); ++d) {
      auto& cells = steps_.emplace_back();
      for (int64_t i = 0; i < tmem.shape[d]; ++i) {
        const Point step = tmem.step(d, i);
        cells.push_back({step[Axis::TLane], step[Axis::TCol]});
        is_linear_ &= i == 0 || cells[i] == cells[i - 1] + cells[1];
      }
    }
    for (int thread = 0; thread < fragment.threads(); ++thread) {
      threads_.push_back(fragment.coordinates(thread));
    }
  }

  Cell at(size_t thread, size_t slot) const {
    Cell cell;
    for (size_t d = 0; d < steps_.size(); ++d) {
      cell = cell + steps_[d][threads_[thread][d] + slots_[slot].coordinates[d]];
    }
    return cell;
  }

  // How many words from slot `first` on follow `pattern`, in every thread.
  int matching_words(const Pattern& pattern, size_t first, int packed) const {
    const Cell base = at(0, first);
    if (base.column % packed != 0) return 0;
    for (int64_t element = 0;; ++element) {
      const size_t slot = first + element;
      const auto words = static_cast<int>(element / packed);
      if (words == kMaxRegisters || slot == slots_.size() ||
          slots_[slot].index != slots_[first].index + element) {
        return words;
      }
      // In every pattern too, a cell is the thread's part plus the word's.
      const size_t threads = is_linear_ && element > 0 ? 1 : threads_.size();
      for (size_t thread = 0; thread < threads; ++thread) {
        const auto lane = static_cast<int64_t>(thread % kWarpThreads);
        const Cell cell = pattern.cell(lane, words);
        const Cell step{static_cast<int64_t>(thread) - lane + cell.lane,
                        cell.column * packed + element % packed};
        if (at(thread, slot) != base + step) return words;
      }
    }
  }

 private:
  const std::vector<Fragment::Slot>& slots_;
  std::vector<std::vector<Cell>> steps_;
  std::vector<Shape> threads_;
  bool is_linear_ = true;
};

}  // namespace

Lowering copy_tensor_memory(const TileSite& site) {
  const bool loads = site.region("src").buffer->space == Space::tmem;
  const Tile tmem = make_tile(site.region(loads ? "src" : "dst"), site.known);
  const Tile tile = make_tile(site.region(loads ? "dst" : "src"), site.known);
  if (tmem.space() != Space::tmem || tile.space() != Space::local) {
    return refuse("copies only between tensor memory and registers");
  }
  if (auto refusal = site.lacks(Feature::tcgen05)) return *refusal;
  if (site.op.scope != Scope::warp && site.op.scope != Scope::warpgroup) {
    return refuse("takes whole warps: call Tx.wg.copy_async or Tx.warp.copy_async");
  }
  if (tile.bits() > 32) return refuse("a cell of tensor memory holds 32 bits");
  if (auto refusal = shapes_differ(tmem, tile)) return *refusal;
  if (auto refusal = irregular(tmem)) return *refusal;
  const auto fragment = shared_by_scope(tile, site);
  if (!fragment) return fragment.refusal();
  const auto start = tmem_start(tmem, site.known);
  if (!start) return start.refusal();

  // A warp reaches only its own 32 lanes. At warp scope, the author names them.
  const bool is_warpgroup = site.op.scope == Scope::warpgroup;
  const Expr first_lane = tmem.start(Axis::TLane);
  const auto lane =
      constant_value(is_warpgroup ? first_lane : first_lane % kWarpThreads, site.known);
  if (!lane) {
    return refuse("the tile of {} starts at a lane that is known only at run time", tmem.name());
  }
  const Expr quarter = is_warpgroup ? special(Special::warp_rank) % kWarpgroupWarps : integer(0);

  Builder code = site.builder();
  const Registers registers(tile, code);
  const Expr base = code.let("taddr", *start + cast(kUInt32, quarter * (kWarpThreads << 16)));
  const Placement placement(tmem, *fragment);
  const int packed = 32 / tile.bits();
  for (size_t slot = 0; slot < fragment->slots().size();) {
    const Cell cell = placement.at(0, slot);
    const Pattern* best = nullptr;
    int64_t words = 0;
    for (const Pattern& pattern : kPatterns) {
      if ((*lane + cell.lane) % pattern.lanes != 0 || *lane + cell.lane >= kWarpThreads) continue;
      const int matching =
          std::min(placement.matching_words(pattern, slot, packed), longest_access(site));
      const auto found = static_cast<int64_t>(std::bit_floor(static_cast<unsigned>(matching)));
      if (found < pattern.registers || found <= words) continue;
      best = &pattern;
      words = found;
    }
    if (best == nullptr) {
      return refuse(
          "no shape of tcgen05.{} joins the layout of {} to that of {}; "
          "tcgen05_atom_layout gives those that do",
          loads ? "ld" : "st", tile.name(), tmem.name());
    }
    code.call(loads ? "ptx.tcgen05.ld" : "ptx.tcgen05.st",
              {{},
               {{"registers", registers.span(fragment->slots()[slot].index, words * packed)},
                {"taddr", base + ((cell.lane << 16) + cell.column / packed)},
                {"shape", std::string(best->shape)},
                {"repeats", integer(words / best->registers)}}});
    slot += words * packed;
  }
  return code.close();
}

Lowering copy_tensor_memory_and_wait(const TileSite& site) {
  const bool loads = site.region("src").buffer->space == Space::tmem;
  const Tile tmem = make_tile(site.region(loads ? "src" : "dst"), site.known);
  const Tile tile = make_tile(site.region(loads ? "dst" : "src"), site.known);
  if (tmem.space() != Space::tmem || tile.space() != Space::local) {
    return refuse("copies only between tensor memory and registers");
  }
  Builder code = site.builder();
  const auto start = [&](const Region& there, const Region& here, Scope scope) {
    code.tile_op("copy_async", scope, {{loads ? here : there, loads ? there : here}});
  };
  if (site.op.scope == Scope::cta) {
    const int64_t rows = std::min<int64_t>(tile.rank() == 2 ? tile.shape[0] : 0, kWarpgroupThreads);
    const auto part = WarpgroupPart::of(site, tile, rows, code);
    if (auto refusal = part ? shapes_differ(tmem, tile) : part.refusal()) return *refusal;
    for (size_t block = 0; block < part->blocks(); ++block) {
      const Tile own_rows = make_tile(part_of(tmem, 0, part->first_row(block), rows), site.known);
      start(part_of(own_rows, 1, part->first_column(), part->columns()), part->registers(block),
            Scope::warpgroup);
    }
  } else {
    start(site.region(loads ? "src" : "dst"), site.region(loads ? "dst" : "src"), site.op.scope);
  }
  code.call(loads ? "ptx.tcgen05.wait.ld" : "ptx.tcgen05.wait.st");
  return code.close();
}

}  // namespace ww::compiler
