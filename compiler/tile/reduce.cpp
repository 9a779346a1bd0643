// Reductions of a tile in registers: each thread combines its own elements and then, with
// `thread_reduce`, the lanes that share a result exchange theirs by butterfly shuffles.
#include <algorithm>
#include <bit>
#include <map>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"

namespace ww::compiler {
namespace {

std::vector<bool> reduced_dimensions(const TileSite& site, const Tile& src) {
  const auto* axes = argument<Exprs>(site.op, "axes");
  std::vector<bool> reduced(src.rank());
  for (const Expr& axis : axes != nullptr ? *axes : Exprs{integer(-1)}) {
    const auto value = constant_value(axis, site.known);
    if (!value || *value < -src.rank() || *value >= src.rank()) {
      throw error("the axes must be constants that name dimensions of the {} tile of {}",
                  src.shape_text(), src.name());
    }
    reduced[(*value + src.rank()) % src.rank()] = true;
  }
  return reduced;
}

// A tree keeps the chain of dependent instructions short.
Expr combined(std::span<const Expr> values, Expr (*combine)(const Exprs&)) {
  if (values.size() == 1) return values[0];
  const size_t half = values.size() / 2;
  return combine({combined(values.first(half), combine), combined(values.subspan(half), combine)});
}

}  // namespace

Lowering reduce_in_registers(const TileSite& site) {
  const Tile dst = make_tile(site.region("dst"), site.known);
  const Tile src = make_tile(site.region("src"), site.known, UnitDimensions::keep);
  if (dst.space() != Space::local || src.space() != Space::local)
    return refuse("needs both tiles in registers");
  const std::vector<bool> reduced = reduced_dimensions(site, src);
  const auto kept = [&](const Shape& coordinates) {
    Shape rest;
    for (int d = 0; d < src.rank(); ++d) {
      if (!reduced[d] && src.shape[d] != 1) rest.push_back(coordinates[d]);
    }
    return rest;
  };
  if (kept(src.shape) != dst.shape) {
    throw error("reducing the {} tile of {} does not give the {} tile of {}", src.shape_text(),
                src.name(), dst.shape_text(), dst.name());
  }
  const auto from = Fragment::of(src, site.known);
  if (!from) return from.refusal();
  const auto to = Fragment::of(dst, site.known);
  if (!to) return to.refusal();

  // Threads that differ only in reduced dimensions hold parts of one result.
  std::vector<int> partners;
  size_t sharers = 0;
  for (int thread = 0; thread < std::max(from->threads(), to->threads()); ++thread) {
    const Shape own = from->coordinates(thread);
    if (kept(own) != to->coordinates(thread)) {
      return refuse("the layouts of {} and {} put a result in different threads", src.name(),
                    dst.name());
    }
    if (own == from->coordinates(0) || kept(own) != kept(from->coordinates(0))) continue;
    ++sharers;
    if (std::has_single_bit(static_cast<unsigned>(thread))) partners.push_back(thread);
  }
  const Type type = dst.buffer->element;
  if (!site.flag("thread_reduce")) partners.clear();
  if (!partners.empty() &&
      (partners.back() >= kWarpThreads || from->threads() % kWarpThreads != 0 ||
       sharers + 1 < (size_t{1} << partners.size()) || type.bits() != 32)) {
    return refuse("shuffles 32-bit values within a warp, but {} is reduced across more",
                  src.name());
  }

  Builder code = site.builder();
  const Registers sources(src, code);
  const Registers results(dst, code);
  const auto combine = site.op.operation->compute;
  std::map<int64_t, Exprs> parts;
  for (const auto& [index, coordinates] : from->slots()) {
    const auto result = to->register_at(kept(coordinates));
    if (!result)
      return refuse("{} has no register for a result that its thread computes", dst.name());
    parts[*result].push_back(cast(type, sources.read(index)));
  }
  std::map<int64_t, Expr> totals;
  for (const auto& [index, values] : parts) {
    Expr total = code.let("total", combined(values, combine));
    for (const int distance : partners) {
      total = code.let(
          "total",
          combine({total, code.call("ptx.shfl_sync", {{"bfly", total, integer(distance)}})}));
    }
    totals[index] = total;
  }
  for (const auto& [index, total] : totals) {
    results.write(index, site.flag("accum") ? combine({results.read(index), total}) : total);
  }
  return code.close();
}

}  // namespace ww::compiler
