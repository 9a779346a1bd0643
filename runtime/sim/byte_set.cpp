#include "runtime/sim/byte_set.h"

#include <algorithm>

namespace ww::sim {

void ByteSet::add(uint64_t address, uint64_t bytes) {
  while (bytes > 0) {
    const uint64_t line = address / kLineCells;
    const uint64_t cell = address % kLineCells;
    uint64_t taken = std::min(bytes, kLineCells - cell);
    if (taken == kLineCells) {
      taken = bytes - bytes % kLineCells;
      append({line, line + taken / kLineCells, ~Cells{0}});
    } else {
      add_cells(line, cell_range(static_cast<int>(cell), static_cast<int>(taken)));
    }
    address += taken;
    bytes -= taken;
  }
}

void ByteSet::add_cells(uint64_t line, Cells cells) {
  if (!runs_.empty() && runs_.back().end == line + 1) {
    cells |= runs_.back().cells;
    if (--runs_.back().end == runs_.back().first) runs_.pop_back();
  }
  append({line, line + 1, cells});
}

void ByteSet::append(const Run& run) {
  if (!runs_.empty() && runs_.back().end == run.first && runs_.back().cells == run.cells)
    runs_.back().end = run.end;
  else
    runs_.push_back(run);
}

std::optional<uint64_t> ByteSet::first_in_common(const ByteSet& other) const {
  auto ours = runs_.begin();
  auto theirs = other.runs_.begin();
  while (ours != runs_.end() && theirs != other.runs_.end()) {
    if (ours->end <= theirs->first)
      ours = std::ranges::upper_bound(ours, runs_.end(), theirs->first, {}, &Run::end);
    else if (theirs->end <= ours->first)
      theirs = std::ranges::upper_bound(theirs, other.runs_.end(), ours->first, {}, &Run::end);
    else if (const Cells common = ours->cells & theirs->cells; common != 0)
      return std::max(ours->first, theirs->first) * kLineCells + first_cell(common);
    else
      ++(ours->end < theirs->end ? ours : theirs);
  }
  return std::nullopt;
}

}  // namespace ww::sim
