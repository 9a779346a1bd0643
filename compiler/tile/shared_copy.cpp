// Copies to a peer's shared memory, by a bulk copy that needs no tensor map.
#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/tile/tile.h"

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

}  // namespace ww::compiler
