#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/sim/check/access.h"

namespace ww::sim {

// A set of addresses, as runs of lines that have the same cells. A whole array is one run, and so
// is one field of an array of structs. It is built from the lowest address up.
class ByteSet {
 public:
  ByteSet() = default;
  ByteSet(uint64_t address, uint64_t bytes) { add(address, bytes); }

  void add(uint64_t address, uint64_t bytes);
  void add_cells(uint64_t line, Cells cells);

  [[nodiscard]] std::optional<uint64_t> first_in_common(const ByteSet& other) const;
  bool operator==(const ByteSet&) const = default;

 private:
  struct Run {
    uint64_t first, end;  // lines
    Cells cells;
    bool operator==(const Run&) const = default;
  };

  void append(const Run& run);

  std::vector<Run> runs_;
};

}  // namespace ww::sim
