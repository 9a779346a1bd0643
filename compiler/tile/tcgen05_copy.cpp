// Copies from shared to tensor memory. Each shape of tcgen05.cp puts a matrix's rows on a fixed
// pattern of lanes, perhaps more than once; the rule takes the shape whose pattern the layout has.
#include <algorithm>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/gemm.h"

namespace ww::compiler {
namespace {

using enum Axis;

struct CopyShape {
  const char* name;
  int bits;     // of each row
  Iters lanes;  // of the rows
  Iters copies;

  int64_t rows() const { return Layout{lanes}.size(); }
};

// The widest first.
const std::vector<CopyShape>& copy_shapes() {
  static const std::vector<CopyShape> kShapes{
      {"128x256b", 256, {{128, 1, TLane}}, {}},
      {"128x128b", 128, {{128, 1, TLane}}, {}},
      {"64x128b.02_13", 128, {{64, 1, TLane}}, {{2, 64, TLane}}},
      {"64x128b.01_23", 128, {{2, 64, TLane}, {32, 1, TLane}}, {{2, 32, TLane}}},
      {"32x128b", 128, {{32, 1, TLane}}, {{4, 32, TLane}}},
      {"4x256b", 256, {{4, 32, TLane}}, {}},
  };
  return kShapes;
}

// Both tiles as matrices that have a row for each lane of `dst`, and columns in the order that they
// have there. Scale factors need this: several of their rows share a lane. What both layouts merely
// repeat is left out. Rows that are `lane_step` lanes apart come together.
std::optional<std::pair<Tile, Tile>> by_lanes(Tile dst, Tile src, int64_t lane_step) {
  const Iters digits = dst.layout().shard;
  Shape extents;
  for (const Iter& digit : digits) extents.push_back(digit.extent);
  const auto sources = src.layout().group(extents);
  if (!sources) return std::nullopt;
  std::vector<size_t> order(digits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) {
    return digits[i].axis == TLane && digits[i].stride == lane_step ? 0 : digits[i].stride;
  });

  dst.runs = src.runs = std::vector<Iters>(2);
  dst.shape = {1, 1};
  for (const size_t i : order) {
    const Iters& source = (*sources)[i];
    const auto repeats = [](const Iter& iter) { return iter.stride == 0; };
    if (repeats(digits[i]) && std::ranges::all_of(source, repeats)) continue;
    const int dimension = digits[i].axis == TLane ? 0 : 1;
    dst.shape[dimension] *= digits[i].extent;
    (*dst.runs)[dimension].push_back(digits[i]);
    std::ranges::copy(source, std::back_inserter((*src.runs)[dimension]));
  }
  src.shape = dst.shape;
  return std::pair(std::move(dst), std::move(src));
}

// Whether the columns are runs of `length` neighbours, which start on whole cells.
bool has_runs_of(const Tile& matrix, int64_t length) {
  for (int64_t i = 0; i < matrix.shape[1]; ++i) {
    const int64_t start = matrix.step(1, i - i % length)[TCol];
    if (start * matrix.bits() % 32 != 0 || matrix.step(1, i)[TCol] != start + i % length)
      return false;
  }
  return matrix.shape[1] % length == 0;
}

// Whether each block of rows lies as `shape` puts it. One that leaves lanes out may start on those.
bool has_lanes_of(const Tile& matrix, int64_t first_lane, const CopyShape& shape) {
  const int64_t rows = shape.rows();
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    const int64_t start = matrix.step(0, row - row % rows)[TLane];
    if (first_lane + start >= shape.lanes.back().stride ||
        matrix.step(0, row)[TLane] != start + compiler::apply(shape.lanes, row % rows)[TLane]) {
      return false;
    }
  }
  return matrix.shape[0] % rows == 0 && matrix.buffer->layout->canonical().replica == shape.copies;
}

Lowering copy_in_shape(const TileSite& site, const Tile& to, const Tile& from,
                       const CopyShape& shape) {
  const auto start = tmem_start(to, site.known);
  if (!start) return start.refusal();
  const int64_t step = shape.bits / to.bits();
  Builder code = site.builder();
  const auto matrix =
      SharedMatrix::of({from}, shape.rows(), step, TensorCore::tcgen05, site.known, code);
  if (!matrix) return matrix.refusal();
  if (matrix->is_mn_major()) return refuse("the rows of {} must be contiguous", from.name());
  const Expr base = code.let("taddr", *start);
  for (int64_t row = 0; row < to.shape[0]; row += shape.rows()) {
    for (int64_t column = 0; column < to.shape[1]; column += step) {
      const int64_t cell =
          (to.step(0, row)[TLane] << 16) + to.step(1, column)[TCol] * to.bits() / 32;
      code.call("ptx.tcgen05.cp", {{base + cell, matrix->descriptor(row, column),
                                    std::string(shape.name), site.choice("cta_group")}});
    }
  }
  return code.close();
}

}  // namespace

Lowering copy_to_tensor_memory(const TileSite& site) {
  const Tile dst = make_tile(site.region("dst"), site.known);
  const Tile src = make_tile(site.region("src"), site.known);
  if (dst.space() != Space::tmem || src.space() != Space::shared) {
    return refuse("copies only from shared to tensor memory");
  }
  if (auto refusal = site.lacks(Feature::tcgen05)) return *refusal;
  if (site.op.scope != Scope::thread) return refuse("is issued by one thread: call Tx.copy_async");
  if (auto refusal = shapes_differ(dst, src)) return *refusal;
  if (auto refusal = irregular(dst)) return *refusal;
  if (auto refusal = irregular(src)) return *refusal;
  if (dst.bits() > 128) return refuse("cannot move {}", to_string(dst.buffer->element));
  if (src.slot_bits() != src.bits()) return refuse("cannot remove the padding of {}", src.name());

  const auto first_lane = constant_value(dst.start(TLane), site.known);
  Refusal closest = refuse(
      "{} must have 128 rows, one to a lane, or 64 or 32 that R[...] repeats over the lanes, or "
      "one in each warp's quarter",
      dst.name());
  for (const CopyShape& shape : copy_shapes()) {
    const auto matrices = by_lanes(dst, src, shape.lanes.back().stride);
    if (!matrices) {
      return refuse("the layouts of {} and {} do not split into the same digits", dst.name(),
                    src.name());
    }
    const auto& [to, from] = *matrices;
    if (!first_lane || !has_lanes_of(to, *first_lane, shape)) continue;
    if (has_runs_of(to, shape.bits / dst.bits())) return copy_in_shape(site, to, from, shape);
    closest = refuse("the tile of {} must take multiples of {} bytes of each lane", dst.name(),
                     shape.bits / 8);
  }
  return closest;
}

}  // namespace ww::compiler
