#include "compiler/tile/tile.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/layout/hardware.h"

namespace ww::compiler {
namespace {

std::optional<Iters> narrowed(const Iters& run, const Expr& start, int64_t extent,
                              const Analyzer& known) {
  const auto part = window(run, extent);
  if (!part || !known.facts(start).is_multiple_of(part->granule)) return std::nullopt;
  if (part->period != 0 && known.facts(start % part->period).most + extent > part->period) {
    return std::nullopt;
  }
  return part->iters;
}

}  // namespace

std::string Tile::shape_text() const {
  return shape.empty() ? "1" : fmt::format("{}", fmt::join(shape, "x"));
}

int Tile::slot_bits() const {
  if (bits() != 4 || space() != Space::shared) return bits();
  Iters iters = buffer->layout->canonical().shard;
  const bool is_padded =
      std::erase(iters, Iter{16, 1, Axis::m}) == 1 && !iters.empty() &&
      std::ranges::all_of(iters, [](const Iter& iter) { return iter.stride % 32 == 0; });
  return is_padded ? 8 : 4;
}

Exprs Tile::indices(const Exprs& coordinates) const {
  Exprs result = origin;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    result[dimensions[i]] = result[dimensions[i]] + coordinates[i];
  }
  return result;
}

Expr Tile::start(Axis axis) const {
  return position(buffer, origin, axis, space() == Space::global ? kInt64 : kInt32);
}

Layout Tile::layout() const {
  Layout result;
  for (const Iters& run : *runs) result.shard.insert(result.shard.end(), run.begin(), run.end());
  return result.canonical();
}

int Tile::vector_limit(int dimension, const Analyzer& known) const {
  int64_t limit = std::max(128 / bits(), 1);
  const auto divide = [&](const Facts& facts) {
    while (!facts.is_multiple_of(limit)) limit /= 2;
  };
  const auto divide_by = [&](int64_t value) { divide(Facts::exactly(kInt64, value)); };
  if (rank() == 0) return 1;
  if (buffer->layout) {
    if (!runs || (*runs)[dimension].empty()) return 1;
    const Iter& innermost = (*runs)[dimension].back();
    if (innermost.stride != 1) return 1;
    for (const Iters& run : *runs) {
      for (const Iter& iter : run) divide_by(&iter == &innermost ? iter.extent : iter.stride);
    }
    if (buffer->layout->swizzle) divide_by(int64_t{1} << buffer->layout->swizzle.base);
  } else {
    if (constant_value(buffer->strides[dimensions[dimension]], known) != 1) return 1;
    divide_by(shape[dimension]);
    for (int i = 0; i < rank(); ++i) {
      if (i != dimension) divide(known.facts(buffer->strides[dimensions[i]]));
    }
  }
  divide(known.facts(simplify(start(Axis::m), known)));
  divide_by(std::max<int64_t>(known.storage(buffer).alignment * 8 / bits(), 1));
  return static_cast<int>(limit);
}

bool Tile::coalesces(int dimension) const {
  return !buffer->layout && buffer->strides[dimensions[dimension]].constant() == 1;
}

Tile make_tile(const Region& region, const Analyzer& known, UnitDimensions units) {
  const Buffer& buffer = region.buffer;
  Tile tile{buffer};
  const auto runs = buffer->layout ? buffer->layout->group(*buffer->static_shape()) : std::nullopt;
  if (runs) tile.runs.emplace();
  for (int i = 0; i < buffer->rank(); ++i) {
    const auto& [start, size] = region.slices[i];
    const auto extent = constant_value(size, known);
    if (!extent || *extent < 1) {
      throw error("a tile's extents must be positive constants, but one of {} is {}",
                  to_source(region), to_source(size))
          .with_fix("slice it as [start : start + 128], say");
    }
    tile.origin.push_back(start);
    if (*extent == 1 && units == UnitDimensions::drop) continue;
    tile.dimensions.push_back(i);
    tile.shape.push_back(*extent);
    if (!tile.runs) continue;
    if (auto run = narrowed((*runs)[i], start, *extent, known)) {
      tile.runs->push_back(std::move(*run));
    } else {
      tile.runs.reset();
    }
  }
  return tile;
}

Region part_of(const Tile& tile, int dimension, const Expr& start, int64_t extent) {
  Region region{tile.buffer, {}};
  for (const Expr& index : tile.origin) region.slices.push_back({index, integer(1)});
  for (int d = 0; d < tile.rank(); ++d)
    region.slices[tile.dimensions[d]].extent = integer(tile.shape[d]);
  Region::Slice& slice = region.slices[tile.dimensions[dimension]];
  slice = {slice.start + start, integer(extent)};
  return region;
}

Tile in_slots(Tile tile) {
  if (!tile.runs || tile.slot_bits() == tile.bits()) return tile;
  for (Iters& run : *tile.runs) {
    for (Iter& iter : run) iter.stride = iter.stride % 32 == 0 ? iter.stride / 2 : iter.stride;
  }
  return tile;
}

bool is_one_run(const Tile& tile) {
  Layout sorted = tile.layout();
  std::ranges::sort(sorted.shard, std::greater(), &Iter::stride);
  return sorted.canonical() == Layout::row_major(std::array{sorted.size()});
}

bool is_in_every_quarter(const Tile& tile) {
  return tile.buffer->layout->canonical().replica == Iters{{4, 32, Axis::TLane}};
}

std::optional<Refusal> irregular(const Tile& tile) {
  if (tile.runs) return std::nullopt;
  return refuse("this {} slice of {} may cut across the blocks of its layout", tile.shape_text(),
                tile.name());
}

std::optional<Refusal> shapes_differ(const Tile& a, const Tile& b) {
  if (a.shape == b.shape) return std::nullopt;
  return refuse("needs one shape, but the tile of {} is {} and that of {} is {}", a.name(),
                a.shape_text(), b.name(), b.shape_text());
}

OrRefusal<int> hardware_row_bytes(const Tile& tile, const Analyzer& known) {
  if (auto refusal = irregular(tile)) return *refusal;
  const auto row_bytes = swizzled_row_bytes(tile.buffer->layout->swizzle, tile.bits());
  if (!row_bytes) return refuse("the swizzle of {} is none of the hardware's", tile.name());
  const int needed = *row_bytes == 16 ? 16 : 8 * *row_bytes;
  if (const int64_t found = known.storage(tile.buffer).alignment; found < needed) {
    return refuse("{} must be aligned to {} bytes, but is aligned to {}", tile.name(), needed,
                  found);
  }
  return *row_bytes;
}

std::optional<Expr> aligned_start(const Tile& tile, int64_t alignment, const Analyzer& known) {
  Expr start = simplify(tile.start(Axis::m), known);
  if (tile.bits() >= 8) {
    start = bytes_in(tile.buffer->element, start);
  } else if (known.facts(start).is_multiple_of(8 / tile.bits())) {
    start = exact_quotient(start, 8 / tile.bits(), known);
  } else {
    return std::nullopt;
  }
  start = simplify(start, known);
  return known.facts(start).is_multiple_of(alignment) ? std::optional(start) : std::nullopt;
}

OrRefusal<Expr> tmem_start(const Tile& tile, const Analyzer& known) {
  const Expr bits = simplify(tile.start(Axis::TCol) * tile.bits(), known);
  if (!known.facts(bits).is_multiple_of(32)) {
    return refuse("the tile of {} may start in the middle of a 32-bit column", tile.name());
  }
  const Expr offset = (tile.start(Axis::TLane) << 16) + exact_quotient(bits, 32, known);
  return known.tmem_address(tile.buffer) + cast(kUInt32, offset);
}

}  // namespace ww::compiler
