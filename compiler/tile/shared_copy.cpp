// Asynchronous copies out of shared memory that need no tensor map: to a peer's shared memory by a
// bulk copy, and to tensor memory by tcgen05.cp.
#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/gemm.h"

namespace ww::compiler {
namespace {

// The unswizzled address of a tile whose storage has no gaps, and holds whole swizzle patterns.
OrRefusal<Expr> dense_start(const Tile& tile, const Analyzer& known) {
  if (auto refusal = irregular(tile)) return *refusal;
  Layout sorted = tile.layout();
  std::ranges::sort(sorted.shard, std::greater(), &Iter::stride);
  if (sorted.canonical() != Layout::row_major(std::array{sorted.size()})) {
    return refuse("the tile of {} is not one run of bytes", tile.name());
  }
  const int64_t unit =
      std::max<int64_t>(tile.buffer->layout->swizzle.period() * tile.bits() / 8, 16);
  const Expr start = simplify(bytes_in(tile.buffer->element, tile.start(Axis::m)), known);
  if (known.storage(tile.buffer).alignment < 16 || !known.facts(start).is_multiple_of(unit) ||
      sorted.size() * tile.bits() % (8 * unit) != 0) {
    return refuse("the tile of {} must start and end on multiples of {} bytes", tile.name(), unit);
  }
  return apply(Op::offset, {address(tile.buffer), start});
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
  if (dst.rank() != 2 || dst.bits() < 8 || dst.shape[1] * dst.bits() % 128 != 0) {
    return refuse("needs a matrix whose rows are multiples of 16 bytes");
  }

  // Either a row to each lane, or 32 rows that every warp's quarter of the lanes gets a copy of.
  const auto [rows, columns] = std::pair(dst.shape[0], dst.shape[1]);
  const bool is_replicated = dst.buffer->layout->canonical().replica == Iters{{4, 32, Axis::TLane}};
  const Layout plain{{{rows, 1, Axis::TLane}, {columns, 1, Axis::TCol}}};
  if (rows != (is_replicated ? 32 : 128) || dst.layout() != plain ||
      constant_value(dst.start(Axis::TLane), site.known) != 0) {
    return refuse("{} must have 128 rows, one to a lane, or 32 rows with R[4 : 32 @ TLane]",
                  dst.name());
  }
  const int bits = !is_replicated && columns * dst.bits() % 256 == 0 ? 256 : 128;
  const int64_t step = bits / dst.bits();
  const auto start = tmem_start(dst, site.known);
  if (!start) return start.refusal();
  Builder code = site.builder();
  const auto matrix = SharedMatrix::of({src}, rows, step, TensorCore::tcgen05, site.known, code);
  if (!matrix) return matrix.refusal();
  if (matrix->is_mn_major()) return refuse("the rows of {} must be contiguous", src.name());
  const Expr base = code.let("taddr", *start);
  for (int64_t column = 0; column < columns; column += step) {
    code.call("ptx.tcgen05.cp", {{base + column * dst.bits() / 32, matrix->descriptor(0, column),
                                  fmt::format("{}x{}b", rows, bits), site.choice("cta_group")}});
  }
  return code.close();
}

}  // namespace ww::compiler
