// Asynchronous copies out of shared memory that need no tensor map: to a peer's shared memory by a
// bulk copy, and to tensor memory by tcgen05.cp.
#include <algorithm>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/gemm.h"

namespace ww::compiler {
namespace {

// The unswizzled address of a tile whose storage has no gaps, and holds whole swizzle patterns.
OrRefusal<Expr> dense_start(const Tile& tile, const Analyzer& known) {
  if (auto refusal = irregular(tile)) return *refusal;
  if (!is_one_run(tile)) return refuse("the tile of {} is not one run of bytes", tile.name());
  const int64_t unit =
      std::max<int64_t>(tile.buffer->layout->swizzle.period() * tile.bits() / 8, 16);
  const auto start = aligned_start(tile, unit, known);
  if (!start || known.storage(tile.buffer).alignment < 16 ||
      product(tile.shape) * tile.bits() % (8 * unit) != 0) {
    return refuse("the tile of {} must start and end on multiples of {} bytes", tile.name(), unit);
  }
  return apply(Op::offset, {address(tile.buffer), *start});
}

// Both tiles as matrices that have a row for each lane of `dst`, and columns in the order that they
// have there. Scale factors need this: several of their rows share a lane. What both layouts merely
// repeat is left out.
std::optional<std::pair<Tile, Tile>> by_lanes(Tile dst, Tile src) {
  const Iters digits = dst.layout().shard;
  Shape extents;
  for (const Iter& digit : digits) extents.push_back(digit.extent);
  const auto sources = src.layout().group(extents);
  if (!sources) return std::nullopt;
  std::vector<size_t> order(digits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return digits[i].stride; });

  dst.runs = src.runs = std::vector<Iters>(2);
  dst.shape = {1, 1};
  for (const size_t i : order) {
    const Iters& source = (*sources)[i];
    const auto repeats = [](const Iter& iter) { return iter.stride == 0; };
    if (repeats(digits[i]) && std::ranges::all_of(source, repeats)) continue;
    const int dimension = digits[i].axis == Axis::TLane ? 0 : 1;
    dst.shape[dimension] *= digits[i].extent;
    (*dst.runs)[dimension].push_back(digits[i]);
    std::ranges::copy(source, std::back_inserter((*src.runs)[dimension]));
  }
  src.shape = dst.shape;
  return std::pair(std::move(dst), std::move(src));
}

// Whether a dimension is made of runs of `length` neighbours on `axis`, which start on whole cells.
bool has_runs_of(const Tile& tile, int dimension, Axis axis, int64_t length) {
  for (int64_t i = 0; i < tile.shape[dimension]; ++i) {
    const int64_t start = tile.step(dimension, i - i % length)[axis];
    if (start * tile.bits() % 32 != 0 || tile.step(dimension, i)[axis] != start + i % length)
      return false;
  }
  return tile.shape[dimension] % length == 0;
}

}  // namespace

Lowering copy_to_peer(const TileSite& site) {
  const Tile dst = make_tile(site.region("dst"), site.known);
  const Tile src = make_tile(site.region("src"), site.known);
  if (dst.space() != Space::shared || src.space() != Space::shared) {
    return refuse("copies only from shared to shared memory");
  }
  if (auto refusal = site.lacks(Feature::clusters)) return *refusal;
  if (site.op.scope != Scope::thread) return refuse("is issued by one thread: call Tx.copy_async");
  const Expr* barrier = argument<Expr>(site.op, "mbar");
  const Expr* rank = argument<Expr>(site.op, "remote_cta_id");
  if (barrier == nullptr || rank == nullptr) {
    return refuse("needs remote_cta_id=, and mbar=, whose twin in that CTA it completes on");
  }
  const auto to = dense_start(dst, site.known);
  if (!to) return to.refusal();
  const auto from = dense_start(src, site.known);
  if (!from) return from.refusal();
  if (dst.layout() != src.layout() || dst.buffer->layout->swizzle != src.buffer->layout->swizzle) {
    return refuse("moves bytes as they lie, but {} and {} have different layouts", dst.name(),
                  src.name());
  }
  Builder code = site.builder();
  const auto in_peer = [&](const Expr& own) {
    return code.call("ptx.map_shared_rank", {{own, *rank}});
  };
  code.call(
      "ptx.cp_async.bulk.to_peer",
      {{in_peer(*to), *from, integer(product(src.shape) * src.bits() / 8), in_peer(*barrier)}});
  return code.close();
}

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
  const auto matrices = by_lanes(dst, src);
  if (!matrices) {
    return refuse("the layouts of {} and {} do not split into the same digits", dst.name(),
                  src.name());
  }
  const auto& [to, from] = *matrices;

  // Either a row to each lane, or 32 rows that every warp's quarter of the lanes gets a copy of.
  const auto [rows, columns] = std::pair(to.shape[0], to.shape[1]);
  const bool is_replicated = is_in_every_quarter(dst);
  if (rows != (is_replicated ? 32 : 128) || !has_runs_of(to, 0, Axis::TLane, rows) ||
      constant_value(dst.start(Axis::TLane), site.known) != 0) {
    return refuse("{} must have 128 rows, one to a lane, or 32 rows with R[4 : 32 @ TLane]",
                  dst.name());
  }
  const int bits = !is_replicated && has_runs_of(to, 1, Axis::TCol, 256 / dst.bits()) ? 256 : 128;
  const int64_t step = bits / dst.bits();
  if (!has_runs_of(to, 1, Axis::TCol, step)) {
    return refuse("the tile of {} must take multiples of 16 bytes of each lane", dst.name());
  }
  const auto start = tmem_start(dst, site.known);
  if (!start) return start.refusal();
  Builder code = site.builder();
  const auto matrix = SharedMatrix::of({from}, rows, step, TensorCore::tcgen05, site.known, code);
  if (!matrix) return matrix.refusal();
  if (matrix->is_mn_major()) return refuse("the rows of {} must be contiguous", src.name());
  const Expr base = code.let("taddr", *start);
  for (int64_t column = 0; column < columns; column += step) {
    code.call("ptx.tcgen05.cp", {{base + to.step(1, column)[Axis::TCol] * dst.bits() / 32,
                                  matrix->descriptor(0, column), fmt::format("{}x{}b", rows, bits),
                                  site.choice("cta_group")}});
  }
  return code.close();
}

}  // namespace ww::compiler
