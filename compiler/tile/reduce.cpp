// Reductions. Each thread combines its own elements, and the lanes that share a result then
// exchange theirs by butterfly shuffles; in registers, only with `thread_reduce`.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <map>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"

namespace ww::compiler {
namespace {

struct Reduction {
  Tile dst;
  Tile src;  // with its unit dimensions, which the axes count
  std::vector<bool> is_reduced;

  bool keeps(int dimension) const { return !is_reduced[dimension] && src.shape[dimension] != 1; }

  // The coordinates in `dst` of the result that this element of `src` goes into.
  Shape kept(const Shape& coordinates) const {
    Shape rest;
    for (int d = 0; d < src.rank(); ++d) {
      if (keeps(d)) rest.push_back(coordinates[d]);
    }
    return rest;
  }
};

Reduction make_reduction(const TileSite& site) {
  Reduction reduction{make_tile(site.region("dst"), site.known),
                      make_tile(site.region("src"), site.known, UnitDimensions::keep)};
  const auto& [dst, src, _] = reduction;
  reduction.is_reduced.resize(src.rank());
  const auto* axes = argument<Exprs>(site.op, "axes");
  for (const Expr& axis : axes != nullptr ? *axes : Exprs{integer(-1)}) {
    const auto value = constant_value(axis, site.known);
    if (!value || *value < -src.rank() || *value >= src.rank()) {
      throw error("the axes must be constants that name dimensions of the {} tile of {}",
                  src.shape_text(), src.name())
          .with_fix("count them from 0, or back from -1");
    }
    reduction.is_reduced[(*value + src.rank()) % src.rank()] = true;
  }
  if (const Shape kept = reduction.kept(src.shape); kept != dst.shape) {
    throw error("reducing the {} tile of {} does not give the {} tile of {}", src.shape_text(),
                src.name(), dst.shape_text(), dst.name())
        .with_fix("make the tile of {} {}, or choose other axes=; the default is the last",
                  dst.name(),
                  kept.empty() ? "one element" : fmt::format("{}", fmt::join(kept, "x")));
  }
  return reduction;
}

// Combines `value` with that of the lane at each of these XOR distances, in turn.
Expr across_lanes(const TileSite& site, Builder& code, Expr value,
                  const std::vector<int>& distances) {
  for (const int distance : distances) {
    const Expr other = code.call("ptx.shfl_sync", {{"bfly", value, integer(distance)}});
    value = code.let("total", site.op.operation->compute({value, other}));
  }
  return value;
}

Exprs unflattened(const Expr& index, const Shape& shape) {
  Exprs coordinates(shape.size());
  int64_t weight = 1;
  for (size_t d = shape.size(); d-- > 0; weight *= shape[d]) {
    coordinates[d] = index / weight % shape[d];
  }
  return coordinates;
}

// A few chains hide an instruction's latency, and ptxas fuses each two links of a maximum into one
// instruction where there is one with three inputs. A tree joins the chains.
Expr combined(std::span<const Expr> values, Expr (*combine)(const Exprs&), size_t chains = 4) {
  constexpr size_t kLongestChain = 32;
  if (values.size() <= (chains > 1 ? 1 : kLongestChain)) {
    Expr total = values[0];
    for (const Expr& value : values.subspan(1)) total = combine({total, value});
    return total;
  }
  const size_t half = values.size() / 2;
  return combine({combined(values.first(half), combine, chains / 2),
                  combined(values.subspan(half), combine, chains / 2)});
}

// One thread's part of a result. A float32 sum goes two at a time where the target can.
Expr combined_in_thread(const TileSite& site, Builder& code, const Exprs& values) {
  const auto combine = site.op.operation->compute;
  const bool adds_pairs = site.op.operation->name == "sum" && values[0].type() == kFloat32 &&
                          site.target.has(Feature::packed_float32) && values.size() % 2 == 0;
  if (!adds_pairs) return code.let("total", combined(values, combine));
  Exprs pairs;
  for (size_t i = 0; i < values.size(); i += 2) {
    pairs.push_back(vector_of({values[i], values[i + 1]}));
  }
  const Expr pair = code.let("pair", combined(pairs, combine));
  return code.let("total", combine({extract(pair, 0), extract(pair, 1)}));
}

}  // namespace

Lowering reduce_in_registers(const TileSite& site) {
  const Reduction reduction = make_reduction(site);
  const auto& [dst, src, _] = reduction;
  if (dst.space() != Space::local || src.space() != Space::local) {
    return refuse("needs both tiles in registers");
  }
  const auto kept = [&](const Shape& coordinates) { return reduction.kept(coordinates); };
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
    if (!result) {
      return refuse("{} has no register for a result that its thread computes", dst.name());
    }
    parts[*result].push_back(cast(type, sources.read(index)));
  }
  std::map<int64_t, Expr> totals;
  for (const auto& [index, values] : parts) {
    totals[index] = across_lanes(site, code, combined_in_thread(site, code, values), partners);
  }
  for (const auto& [index, total] : totals) {
    // Arithmetic on booleans gives an int32.
    results.write(index,
                  cast(type, site.flag("accum") ? combine({results.read(index), total}) : total));
  }
  return code.close();
}

Lowering reduce_in_memory(const TileSite& site) {
  const Reduction reduction = make_reduction(site);
  const Tile& dst = reduction.dst;
  const Tile& src = reduction.src;
  for (const Tile* tile : {&dst, &src}) {
    if (tile->space() == Space::local || tile->space() == Space::tmem) {
      return refuse("needs both tiles in shared or global memory");
    }
  }
  const Type type = dst.buffer->element;
  const auto combine = site.op.operation->compute;
  const int64_t results = product(dst.shape);
  const int64_t terms = product(src.shape) / results;

  // A team of neighbouring lanes makes each result, and is as large as keeps the threads busy.
  int team = 1;
  std::vector<int> distances;
  const bool can_shuffle =
      site.threads() % kWarpThreads == 0 && type.is_scalar() && type.bits() == 32;
  for (; can_shuffle && team < kWarpThreads &&
         int64_t{2} * team <= std::min(terms, site.threads() / results);
       team *= 2) {
    distances.push_back(team);
  }
  const int teams = site.threads() / team;

  Builder code = site.builder();
  const Expr member = code.let("member", site.thread() % team);
  code.loop("round", integer(0), integer((results + teams - 1) / teams), [&](const Expr& round) {
    // A team without a result repeats the last, since a shuffle takes the whole warp.
    const Expr wanted = code.let("result", round * teams + site.thread() / team);
    const Exprs at = unflattened(apply(Op::min, {wanted, integer(results - 1)}), dst.shape);
    const auto term = [&](const Expr& index) {
      Shape summed = src.shape;
      for (int d = 0; d < src.rank(); ++d) summed[d] = reduction.keeps(d) ? 1 : summed[d];
      Exprs coordinates = unflattened(index, summed);
      for (int d = 0, next = 0; d < src.rank(); ++d) {
        if (reduction.keeps(d)) coordinates[d] = at[next++];
      }
      return cast(type, load(src.buffer, src.indices(coordinates), {}, site.location));
    };
    const Buffer partial = code.allocate(make_scalar("partial", type));
    const Expr so_far = load(partial, {integer(0)});
    code.store(partial, {integer(0)}, term(member));
    code.loop("step", integer(1), (integer(terms + team - 1) - member) / team,
              [&](const Expr& step) {
                code.store(partial, {integer(0)}, combine({so_far, term(step * team + member)}));
              });
    const Expr total = across_lanes(site, code, so_far, distances);
    code.when(apply(Op::logical_and, {member < 1, wanted < results}), [&] {
      const Exprs place = dst.indices(at);
      code.store(dst.buffer, place,
                 site.flag("accum") ? combine({load(dst.buffer, place, {}, site.location), total})
                                    : total);
    });
  });
  synchronise(site, code);
  return code.close();
}

}  // namespace ww::compiler
