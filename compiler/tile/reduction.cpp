#include "compiler/tile/reduction.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/clipping.h"
#include "compiler/tile/numbers.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

// At least 32 bits, which a shuffle moves anyway. A sum of integers may wrap only if it wraps in
// its result too.
Type working_type(const TileSite& site, const Tile& dst, const Tile& src) {
  const DType from = src.buffer->element.dtype;
  const DType to = dst.buffer->element.dtype;
  DType type = promoted(from, to);
  if (site.op.operation->name == "sum" && !is_float(from)) {
    const bool can_pass_32_bits = bits_of(from) + std::bit_width<uint64_t>(product(src.shape)) > 31;
    const bool is_wide = is_integer(to) ? bits_of(to) == 64 : can_pass_32_bits;
    type = !is_wide ? DType::int32 : from == DType::uint64 ? from : DType::int64;
  }
  if (bits_of(type) >= 32) return type;
  return is_float(type) ? kFloat32 : kInt32;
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

// Combines `value` with that of the lane at each of these XOR distances, in turn.
Expr across_lanes(const TileSite& site, Builder& code, Expr value,
                  const std::vector<int>& distances) {
  for (const int distance : distances) {
    const Expr other = shuffled(code, "bfly", value, integer(distance));
    value = code.let("total", site.op.operation->compute({value, other}));
  }
  return value;
}

Exprs followed_by(Exprs indices, const Expr& last) {
  indices.push_back(last);
  return indices;
}

// One result, from the last dimension of `parts`. A warp whose lanes all want it shares the work.
Expr collected(const TileSite& site, Builder& code, const Buffer& parts, const Exprs& at,
               bool is_wanted_by_warp) {
  const int64_t count = *parts->shape.back().constant();
  const Type type = parts->element;
  constexpr int64_t kFewestShared = 16;
  if (is_wanted_by_warp && count >= kFewestShared && kWarpThreads % count == 0) {
    std::vector<int> distances;
    for (int distance = 1; distance < count; distance *= 2) distances.push_back(distance);
    const Expr own = code.let("part", load(parts, followed_by(at, site.thread() % count)));
    return across_lanes(site, code, own, distances);
  }
  const auto width = static_cast<int>(std::gcd<int64_t>(count, 16 / type.bytes()));
  Exprs values;
  for (int64_t i = 0; i < count; i += width) {
    const Expr run =
        code.let("parts", load(parts, followed_by(at, integer(i)), Type(type.dtype, width)));
    for (int lane = 0; lane < width; ++lane) values.push_back(extract(run, lane));
  }
  return combined_in_thread(site, code, values);
}

// Whether each warp's lanes hold the same elements.
bool is_alike_in_warps(const Fragment& fragment, const TileSite& site, int rank) {
  const auto steps_by_warps = [](const ThreadDigit& digit) {
    return digit.stride % kWarpThreads == 0;
  };
  bool is_alike = site.threads() % kWarpThreads == 0;
  for (int d = 0; d < rank; ++d)
    is_alike &= std::ranges::all_of(fragment.threads_along(d), steps_by_warps);
  return is_alike;
}

}  // namespace

OrRefusal<Reduction> make_reduction(const TileSite& site) {
  Reduction reduction{make_tile(site.region("dst"), site.known),
                      make_tile(site.region("src"), site.known, UnitDimensions::keep)};
  const Tile& dst = reduction.dst;
  const Tile& src = reduction.src;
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
  check_keeps_fractions(dst.buffer, src.buffer);
  for (const Tile* tile : {&dst, &src}) {
    if (tile->space() == Space::tmem)
      return refuse("cannot reach {} in tensor memory", tile->name());
    if (!tile->buffer->element.is_scalar())
      return refuse("{} holds vectors: view it as scalars", tile->name());
  }
  reduction.working = working_type(site, dst, src);
  return reduction;
}

Expr identity_of(std::string_view operation, DType dtype) {
  if (operation == "sum") return integer(0);
  if (is_float(dtype)) {
    return float_constant(kFloat32,
                          std::numeric_limits<double>::infinity() * (operation == "max" ? -1 : 1));
  }
  const Facts limits = Facts::any(dtype);
  return constant(dtype, static_cast<int64_t>(operation == "max" ? limits.least : limits.most));
}

Expr shuffled(Builder& code, const char* mode, const Expr& value, const Expr& lane) {
  const Type type = value.type();
  Exprs words;
  for (int i = 0; i < type.bits() / 32; ++i) {
    const Expr word = type.bits() == 32 ? value : piece_of({&value, 1}, kUInt32, i);
    words.push_back(code.call("ptx.shfl_sync", {{mode, word, lane}}));
  }
  return piece_of(words, type, 0);
}

// A float32 sum goes two at a time where the target can.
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

Expr finished(const TileSite& site, const Reduction& reduction, const Expr& total,
              const std::function<Expr()>& earlier) {
  const Type type = reduction.dst.buffer->element;
  if (!site.flag("accum")) return cast(type, total);
  DType common = promoted(total.type().dtype, type.dtype);
  if (is_float(common)) common = promoted(common, DType::float32);
  return cast(type, site.op.operation->compute({cast(common, earlier()), cast(common, total)}));
}

Unroll unrolling_of(const TileSite& site, const Reduction& reduction) {
  const bool holds_results =
      site.threads() == 1 && product(reduction.dst.shape) <= kMostHeldElements &&
      (reduction.dst.space() == Space::local || overlaps_a_source(site, false));
  return holds_results ? Unroll::expanded : Unroll::unspecified;
}

Team::Team(const TileSite& site, const std::vector<ThreadDigit>& digits) : site_(site) {
  const bool has_whole_warps = site.kernel.threads() % kWarpThreads == 0;
  for (auto [stride, extent] : digits) {
    for (; has_whole_warps && kWarpThreads % (2 * stride) == 0 && extent % 2 == 0;
         stride *= 2, extent /= 2) {
      distances_.push_back(static_cast<int>(stride));
    }
    if (extent > 1) others_.push_back({stride, extent});
  }
  std::ranges::sort(distances_);
}

Expr Team::shuffled(Builder& code, Expr value) const {
  return across_lanes(site_, code, std::move(value), distances_);
}

int64_t Team::parts() const {
  int64_t count = 1;
  for (const ThreadDigit& digit : others_) count *= digit.extent;
  return count;
}

Expr Team::part() const {
  Expr index = integer(0);
  for (const ThreadDigit& digit : others_) index = index * digit.extent + digit.of(site_.thread());
  return index;
}

Expr Team::is_speaker() const {
  return (site_.thread() & std::accumulate(distances_.begin(), distances_.end(), 0)) < 1;
}

Lowering deliver(const TileSite& site, const Reduction& reduction, const Team& team, Builder& code,
                 const std::function<void(const Contribute&)>& produce) {
  const Tile& dst = reduction.dst;
  const auto contribute_by = [&](const std::function<void(const Exprs&, const Expr&)>& put) {
    produce([&](const Exprs& at, const Expr& value, const Expr& condition) {
      const Expr total = team.shuffled(code, value);
      code.when(apply(Op::logical_and, {team.is_speaker(), condition}), [&] { put(at, total); });
    });
  };
  const auto exchange = [&](const std::function<void(const Buffer&)>& read) {
    Shape shape = dst.shape;
    shape.push_back(team.parts());
    const auto write = [&](const Buffer& parts) {
      contribute_by([&](const Exprs& at, const Expr& total) {
        code.store(parts, followed_by(at, team.part()), total);
      });
    };
    site.scratch.exchange(site, code, reduction.working, shape, write, read);
  };

  if (dst.space() == Space::local) {
    const auto to = Fragment::of(dst, site.known);
    if (!to) return to.refusal();
    if (site.threads() % to->threads() != 0) {
      return refuse("the layout of {} spreads it over {} threads, but {} runs on {}", dst.name(),
                    to->threads(), spelling_of(site.op), site.threads());
    }
    const Registers registers(dst, code);
    const bool is_wanted_by_warp = is_alike_in_warps(*to, site, dst.rank());
    exchange([&](const Buffer& parts) {
      const Exprs own = named(code, to->coordinates(site.thread()));
      for (const Fragment::Slot& slot : to->slots()) {
        const Expr total = collected(site, code, parts, own + slot.coordinates, is_wanted_by_warp);
        registers.write(slot.index, finished(site, reduction, total,
                                             [&] { return registers.read(slot.index); }));
      }
    });
    return code.close();
  }

  const ClippedTile clipped(site, dst, 0);
  const auto put = [&](const Exprs& at, const Expr& total) {
    clipped.write(code, at, finished(site, reduction, total, [&] {
                    return clipped.read(at, dst.buffer->element);
                  }));
  };
  if (overlaps_a_source(site, false) || team.parts() > 1) {
    exchange([&](const Buffer& parts) {
      deal_out(
          site, code, {dst.shape, dst.rank() - 1},
          [&](const Exprs& at) { put(at, collected(site, code, parts, at, false)); },
          unrolling_of(site, reduction));
    });
  } else {
    contribute_by(put);
  }
  synchronise(site.op.scope, code);
  return code.close();
}

}  // namespace ww::compiler
