// The rules for reductions, which differ in where each thread finds its terms: in its registers, or
// in its share of a tile in memory.
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/clipping.h"
#include "compiler/tile/reduction.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

// Whether each thread holds in `to` just the results that it has terms of in `from`.
bool is_beside(const Reduction& reduction, const Fragment& from, const Fragment& to) {
  for (int thread = 0; thread < std::max(from.threads(), to.threads()); ++thread) {
    if (reduction.kept(from.coordinates(thread)) != to.coordinates(thread)) return false;
  }
  return std::ranges::all_of(from.slots(), [&](const Fragment::Slot& slot) {
    return to.register_at(reduction.kept(slot.coordinates)).has_value();
  });
}

// The extremes of 16-bit floats are found two at a time, and so the terms stay packed.
Exprs thinned_in_pairs(const TileSite& site, Builder& code, const Exprs& values) {
  const Type type = values[0].type();
  if (site.op.operation->name == "sum" || !type.is_float() || type.bits() != 16 ||
      values.size() % 2 != 0) {
    return values;
  }
  Exprs pairs;
  for (size_t i = 0; i < values.size(); i += 2)
    pairs.push_back(vector_of({values[i], values[i + 1]}));
  const Expr pair = combined_in_thread(site, code, pairs);
  return {extract(pair, 0), extract(pair, 1)};
}

// A tile in memory, divided among teams: each takes a run of results at a time, and its members
// take the runs of terms in turn. Neighbouring lanes take neighbouring runs, of whichever kind.
struct Division {
  Runs results;  // both have the source's dimensions, with 1 for those of the other
  Runs terms;
  ThreadDigit team;
  ThreadDigit member;
};

Division divided(const TileSite& site, const Reduction& reduction) {
  const Tile& src = reduction.src;
  const Runs runs = widest_runs(
      src.shape, [&](int d) { return src.vector_limit(d, site.known); },
      [&](int d) { return src.coalesces(d); });
  const bool runs_are_terms = !reduction.keeps(runs.dimension);
  Division division{runs, runs};
  (runs_are_terms ? division.results : division.terms).width = 1;
  for (int d = 0; d < src.rank(); ++d)
    (reduction.keeps(d) ? division.terms : division.results).shape[d] = 1;

  // A team is as large as keeps the threads busy, but a row gets a whole warp if it can use one.
  const int64_t threads = site.threads();
  int64_t wanted = threads / division.results.count();
  if (runs_are_terms && threads % kWarpThreads == 0)
    wanted = std::max<int64_t>(wanted, kWarpThreads);
  wanted = std::clamp<int64_t>(wanted, 1, division.terms.count());
  const int64_t size =
      wanted == threads ? threads : std::gcd<int64_t>(threads, std::bit_floor<uint64_t>(wanted));
  division.team = {runs_are_terms ? size : 1, threads / size};
  division.member = {runs_are_terms ? 1 : threads / size, size};
  return division;
}

// The calling thread's part of each result in the run that starts at `first`.
Exprs own_parts(const TileSite& site, Builder& code, const Reduction& reduction,
                const Division& division, const ClippedTile& source, const Exprs& first) {
  const Runs& terms = division.terms;
  const Expr member = code.let("member", division.member.of(site.thread()));
  const auto read = [&](const Expr& step) {
    Exprs at = terms.start(step * division.member.extent + member);
    for (size_t d = 0; d < at.size(); ++d) at[d] = first[d] + at[d];
    const int width = terms.width * division.results.width;
    const Expr run = code.let("loaded", source.read(at, run_type(reduction.src, width)));
    // fp4 is converted in pairs.
    const int lanes = std::max(8 / reduction.src.bits(), 1);
    Exprs values;
    for (int i = 0; i < width; ++i) {
      const Expr piece =
          piece_of({&run, 1}, {reduction.src.buffer->element.dtype, lanes}, i / lanes);
      values.push_back(extract(cast({reduction.working.dtype, lanes}, piece), i % lanes));
    }
    return terms.width > 1 ? Exprs{combined_in_thread(site, code, values)} : values;
  };

  const Buffer totals = code.allocate(
      make_buffer({"totals", reduction.working, Space::local, {integer(division.results.width)}}));
  Exprs parts;
  for (const Expr& value : read(integer(0))) {
    code.store(totals, {integer(std::ssize(parts))}, value);
    parts.push_back(load(totals, {integer(std::ssize(parts))}));
  }
  const auto add = [&](const Expr& step) {
    const Exprs values = read(step);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      code.store(totals, {integer(i)}, site.op.operation->compute({parts[i], values[i]}));
    }
  };
  constexpr int64_t kMostExpanded = 8;
  const int64_t steps = terms.count() / division.member.extent;
  code.loop("step", integer(1), integer(steps), add,
            steps <= kMostExpanded ? Unroll::expanded : Unroll::unspecified);
  if (const int64_t left = terms.count() % division.member.extent; left != 0) {
    code.when(member < left, [&] { add(integer(steps)); });
  }
  return parts;
}

}  // namespace

Lowering reduce_in_registers(const TileSite& site) {
  const auto reduction = make_reduction(site);
  if (!reduction) return reduction.refusal();
  const Tile& dst = reduction->dst;
  const Tile& src = reduction->src;
  if (src.space() != Space::local) return refuse("needs its source in registers");
  const auto from = Fragment::of(src, site.known);
  if (!from) return from.refusal();

  const bool is_whole = site.flag("thread_reduce");
  std::vector<ThreadDigit> digits;
  for (int d = 0; is_whole && d < src.rank(); ++d) {
    if (reduction->is_reduced[d])
      std::ranges::copy(from->threads_along(d), std::back_inserter(digits));
  }
  const Team team(site, digits);

  Builder code = site.builder();
  const Registers sources(src, code);
  std::map<Shape, Exprs> terms;
  for (const auto& [index, coordinates] : from->slots()) {
    terms[reduction->kept(coordinates)].push_back(sources.read(index));
  }
  for (auto& [at, values] : terms) {
    values = thinned_in_pairs(site, code, values);
    for (Expr& value : values) value = cast(reduction->working, value);
  }

  const auto to = dst.space() == Space::local ? Fragment::of(dst, site.known) : Refusal();
  if (to && team.parts() == 1 && is_beside(*reduction, *from, *to)) {
    const Registers results(dst, code);
    std::vector<std::pair<int64_t, Expr>> totals;  // all are made before any source is overwritten
    totals.reserve(terms.size());
    for (const auto& [at, values] : terms) {
      totals.emplace_back(to->register_at(at).value_or(0),
                          team.shuffled(code, combined_in_thread(site, code, values)));
    }
    for (const auto& total : totals) {
      results.write(total.first, finished(site, *reduction, total.second,
                                          [&] { return results.read(total.first); }));
    }
    return code.close();
  }

  if (!is_whole) {
    return refuse(
        "with thread_reduce=False, {} must be in registers of the threads that hold its terms",
        dst.name());
  }
  if (const auto shared = shared_by_scope(src, site); !shared) return shared.refusal();
  return deliver(site, *reduction, team, code, [&](const Contribute& contribute) {
    const Exprs own = named(code, reduction->kept(from->coordinates(site.thread())));
    for (const auto& [at, values] : terms) {
      contribute(own + at, combined_in_thread(site, code, values),
                 from->is_first_replica(site.thread()));
    }
  });
}

Lowering reduce_in_memory(const TileSite& site) {
  const auto reduction = make_reduction(site);
  if (!reduction) return reduction.refusal();
  const Tile& src = reduction->src;
  if (src.space() == Space::local) return refuse("needs its source in shared or global memory");
  const Division division = divided(site, *reduction);
  const Runs& results = division.results;
  const ClippedTile source(site, src, results.dimension,
                           identity_of(site.op.operation->name, src.buffer->element.dtype));

  Builder code = site.builder();
  return deliver(
      site, *reduction, Team(site, {division.member}), code, [&](const Contribute& contribute) {
        const auto round = [&](const Expr& i) {
          // A team without a result repeats the last, since a shuffle takes the whole warp.
          const Expr wanted =
              code.let("result", i * division.team.extent + division.team.of(site.thread()));
          const Exprs first =
              named(code, results.start(apply(Op::min, {wanted, integer(results.count() - 1)})));
          Shape offset(src.rank());
          for (const Expr& part : own_parts(site, code, *reduction, division, source, first)) {
            contribute(reduction->kept(first + offset), part, wanted < results.count());
            ++offset[results.dimension];
          }
        };
        const int64_t rounds = (results.count() + division.team.extent - 1) / division.team.extent;
        code.loop("round", integer(0), integer(rounds), round,
                  rounds == 1 ? Unroll::expanded : unrolling_of(site, *reduction));
      });
}

}  // namespace ww::compiler
