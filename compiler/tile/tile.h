// A region with its extents settled and its layout narrowed to it.
#pragma once

#include "compiler/tile/lowering.h"

namespace ww::compiler {

struct Tile {
  Buffer buffer;
  Exprs origin;                 // an index for each of the buffer's dimensions
  std::vector<int> dimensions;  // those that the tile keeps
  Shape shape;
  // A run for each kept dimension, if strides describe the tile wherever it starts. A buffer with
  // run-time strides has none.
  std::optional<std::vector<Iters>> runs;

  int rank() const { return static_cast<int>(shape.size()); }
  Space space() const { return buffer->space; }
  int bits() const { return buffer->element.bits(); }
  // The room that the hardware gives an element: a byte for fp4 that its layout pads, 16 values to
  // 16 bytes, and otherwise the element's own bits.
  int slot_bits() const;
  const std::string& name() const { return buffer->name; }
  std::string shape_text() const;

  // The buffer's indices of the element at `coordinates` within the tile.
  Exprs indices(const Exprs& coordinates) const;
  // Where the tile starts on `axis`, before any swizzle.
  Expr start(Axis axis) const;
  // How far index `i` of a dimension lies from index 0. Needs `runs`.
  Point step(int dimension, int64_t i) const { return compiler::apply((*runs)[dimension], i); }
  // The tile as a layout that starts at zero. Needs `runs`.
  Layout layout() const;

  // The most elements, a power of two within 16 bytes, such that every run of that many along
  // `dimension`, from a multiple of it, is contiguous and aligned in memory.
  int vector_limit(int dimension, const Analyzer& known) const;
  // Whether neighbours along `dimension` are neighbours in global memory, and so coalesce.
  bool coalesces(int dimension) const;
};

enum class UnitDimensions : uint8_t { drop, keep };

// Throws CompileError if an extent is not a positive constant.
Tile make_tile(const Region& region, const Analyzer& known,
               UnitDimensions units = UnitDimensions::drop);

// The region of `tile` that has `extent` of its `dimension`, from `start` on.
Region part_of(const Tile& tile, int dimension, const Expr& start, int64_t extent);

// The same tile, with runs that count slots of `slot_bits`.
Tile in_slots(Tile tile);

// Whether the tile leaves no gaps in memory. Needs `runs`.
bool is_one_run(const Tile& tile);

// Whether each warp's quarter of the lanes of tensor memory has a copy of the tile.
bool is_in_every_quarter(const Tile& tile);

// A refusal unless `tile` has runs.
std::optional<Refusal> irregular(const Tile& tile);
// A refusal unless the two have one shape.
std::optional<Refusal> shapes_differ(const Tile& a, const Tile& b);

// A shared tile as TMA and the tensor cores need it: swizzled as the hardware does, over storage
// that is aligned to the pattern. Gives the swizzle's width in bytes; 16 is none.
OrRefusal<int> hardware_row_bytes(const Tile& tile, const Analyzer& known);

// How many bytes into its buffer a tile starts, before any swizzle, if that is known to be a
// multiple of `alignment`.
std::optional<Expr> aligned_start(const Tile& tile, int64_t alignment, const Analyzer& known);

// The address of the tile's first element in tensor memory, or why it is not on a whole column.
OrRefusal<Expr> tmem_start(const Tile& tile, const Analyzer& known);

}  // namespace ww::compiler
