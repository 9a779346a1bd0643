#pragma once

#include <vector>

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/machine/tensor_map.h"

namespace ww::sim {

// The part of global memory that a bulk copy covers, and how that lies in shared memory.
struct Box {
  // Bytes `skipped` to `skipped + bytes` of a row are inside the tensor, and start at `global`.
  struct Row {
    Location global;
    uint32_t skipped = 0;
    uint32_t bytes = 0;
  };

  std::vector<Row> rows;
  uint32_t row_bytes = 0;
  uint32_t pitch = 0;  // from row to row in shared memory
  Swizzle swizzle;
  Type element;
  bool clipped = false;
  uint32_t chunk_bytes = 16;  // of a row, to each 16 bytes of shared memory; the rest is padding
  bool rounds_to_tf32 = false;
  uint16_t fill = 0;  // of each two bytes outside the tensor

  // What the copy counts on its barrier, which leaves out padding.
  [[nodiscard]] uint64_t bytes() const { return rows.size() * row_bytes; }
};

// The operand [map, {coordinates}]. To gather or scatter, those are a column and four rows.
class TensorOperand {
 public:
  TensorOperand(Decoder& d, bool written);
  [[nodiscard]] Box box(Warp& warp, int lane, bool written) const;

 private:
  [[nodiscard]] TensorMapObject read_map(Warp& warp, int lane) const;

  int rank_;
  bool picks_rows_;
  Address map_;
  std::vector<Operand> coordinates_;
};

}  // namespace ww::sim
