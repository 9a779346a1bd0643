// Copies between global and shared memory that the scope's threads divide among themselves: with
// loads and stores, or with cp.async.
#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/tile/tile.h"

namespace ww::compiler {
namespace {

struct MemoryCopy {
  Tile dst;
  Tile src;
  int dimension = 0;
  int width = 1;  // in elements

  int bytes() const { return width * dst.bits() / 8; }
};

OrRefusal<MemoryCopy> memory_copy(const TileSite& site) {
  MemoryCopy copy{make_tile(site.region("dst"), site.known),
                  make_tile(site.region("src"), site.known)};
  for (const Tile* tile : {&copy.dst, &copy.src}) {
    if (tile->space() == Space::local || tile->space() == Space::tmem) {
      return refuse("needs global or shared tiles, but {} is in {} memory", tile->name(),
                    name_of(tile->space()));
    }
  }
  if (auto refusal = shapes_differ(copy.dst, copy.src)) return *refusal;

  // The widest vectors win. Failing that, neighbouring threads should coalesce in global memory.
  const Tile& global = copy.dst.space() == Space::global ? copy.dst : copy.src;
  std::pair<int, bool> best{0, false};
  for (int d = global.rank(); d-- > 0;) {
    const int width =
        std::min(copy.dst.vector_limit(d, site.known), copy.src.vector_limit(d, site.known));
    const bool coalesces =
        !global.buffer->layout && global.buffer->strides[global.dimensions[d]].constant() == 1;
    if (std::pair(width, coalesces) <= best) continue;
    best = {width, coalesces};
    copy.dimension = d;
    copy.width = width;
  }
  if (copy.bytes() == 0) {
    return refuse("the tile of {} is not made of whole bytes", copy.dst.name());
  }
  return copy;
}

}  // namespace

Lowering copy_memory(const TileSite& site) {
  const auto copy = memory_copy(site);
  if (!copy) return copy.refusal();
  const Type moved = copy->width == 1 ? copy->dst.buffer->element : raw_type(copy->bytes());
  Builder code = site.builder();
  deal_out(site, code, copy->dst.shape, copy->dimension, copy->width, [&](const Exprs& at) {
    code.store_raw(copy->dst.buffer, copy->dst.indices(at),
                   load(copy->src.buffer, copy->src.indices(at), moved, site.location));
  });
  return code.close();
}

Lowering copy_with_cp_async(const TileSite& site) {
  if (site.region("dst").buffer->space != Space::shared ||
      site.region("src").buffer->space != Space::global) {
    return refuse("copies only from global to shared memory");
  }
  if (argument<Expr>(site.op, "mbar") || argument<Expr>(site.op, "cta_mask")) {
    return refuse("can neither report bytes to an mbarrier nor multicast");
  }
  const auto copy = memory_copy(site);
  if (!copy) return copy.refusal();
  if (copy->bytes() < 4 || copy->bytes() > 16) {
    return refuse(
        "moves 4, 8 or 16 bytes at a time, but only {} are known to be contiguous and "
        "aligned in both {} and {}",
        copy->bytes(), copy->src.name(), copy->dst.name());
  }
  Builder code = site.builder();
  deal_out(site, code, copy->dst.shape, copy->dimension, copy->width, [&](const Exprs& at) {
    code.call("ptx.cp_async",
              {{address(copy->dst.buffer, copy->dst.indices(at)),
                address(copy->src.buffer, copy->src.indices(at)), integer(copy->bytes())}});
  });
  return code.close();
}

}  // namespace ww::compiler
