#include "compiler/tile/threads.h"

#include <algorithm>

#include "compiler/analysis/overlap.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"

namespace ww::compiler {
namespace {

constexpr int kScratchAlignment = 16;

// Which of the CTA's groups of `threads` the calling thread is in.
Expr group_of(int threads) { return special(Special::thread_rank) / threads; }

// A thread that never arrives would leave its share undone, and nothing would tell.
void check_attendance(const TileSite& site) {
  const auto count = [&](const Expr& index) {
    const Facts facts = site.known.facts(index);
    return facts.most - facts.least + 1;
  };
  const Expr warp = special(Special::warp_rank);
  const Wide most =
      std::min({count(site.thread()), count(special(Special::thread_rank)),
                count(warp) * kWarpThreads, count(warp / kWarpgroupWarps) * kWarpgroupThreads});
  if (most >= site.threads()) return;
  throw error("{} is shared by {} threads, but at most {} get here", spelling_of(site.op),
              site.threads(), static_cast<int>(most))
      .with_fix("use a narrower scope, or move it out of the role or branch");
}

int64_t rounds_of(const TileSite& site, const Runs& runs) {
  return (runs.count() + site.threads() - 1) / site.threads();
}

void for_each_round(const TileSite& site, Builder& code, const Runs& runs, Unroll unroll,
                    const std::function<void(const Expr&, const Exprs&)>& body) {
  check_attendance(site);
  const auto round = [&](const Expr& i) {
    const Expr index = i * site.threads() + site.thread();
    code.when(index < runs.count(), [&] { body(i, runs.start(index)); });
  };
  code.loop("round", integer(0), integer(rounds_of(site, runs)), round, unroll);
}

}  // namespace

int threads_in(Scope scope, const Kernel& kernel) {
  const std::array counts{1, kWarpThreads, kWarpgroupThreads, kernel.threads()};
  const int count = counts[static_cast<size_t>(std::min(scope, Scope::cta))];
  if (kernel.threads() >= count) return count;
  throw error("Tx.{} takes {} threads, but the CTA has {}", name_of(scope), count, kernel.threads())
      .with_fix("give the CTA a multiple of {} threads, or use a narrower scope", count);
}

Expr thread_in(Scope scope, const Kernel& kernel) {
  if (scope == Scope::thread) return integer(0);
  const Expr rank = special(Special::thread_rank);
  return scope >= Scope::cta ? rank : rank % threads_in(scope, kernel);
}

Expr warp_in(Scope scope, const Kernel& kernel) {
  const Expr rank = special(Special::warp_rank);
  return scope >= Scope::cta ? rank : rank % (threads_in(scope, kernel) / kWarpThreads);
}

Expr group_in(Scope scope, const Kernel& kernel) {
  const int threads = threads_in(scope, kernel);
  return threads == kernel.threads() ? integer(0)
                                     : special(Special::warp_rank) / (threads / kWarpThreads);
}

std::string_view barrier_of(Scope scope) {
  constexpr auto kBarriers = std::to_array<std::string_view>(
      {"", "cuda.warp_sync", "cuda.warpgroup_sync", "cuda.cta_sync", "cuda.cluster_sync"});
  return kBarriers[static_cast<size_t>(scope)];
}

void synchronise(Scope scope, Builder& code) {
  if (scope != Scope::thread) code.call(barrier_of(scope));
}

Exprs Runs::start(const Expr& index) const {
  Exprs coordinates(shape.size());
  int64_t weight = 1;
  const auto take = [&](int d, int64_t step) {
    coordinates[d] = shape[d] == step ? integer(0) : index / weight % (shape[d] / step) * step;
    weight *= shape[d] / step;
  };
  if (!shape.empty()) take(dimension, width);
  for (int d = static_cast<int>(shape.size()); d-- > 0;) {
    if (d != dimension) take(d, 1);
  }
  return coordinates;
}

Runs widest_runs(const Shape& shape, const std::function<int(int)>& width_along,
                 const std::function<bool(int)>& coalesces_along) {
  Runs runs{shape};
  std::pair<int, bool> best{0, false};
  for (int d = static_cast<int>(shape.size()); d-- > 0;) {
    if (shape[d] == 1) continue;
    const std::pair merit(width_along(d), coalesces_along(d));
    if (merit <= best) continue;
    best = merit;
    runs.dimension = d;
    runs.width = merit.first;
  }
  return runs;
}

void deal_out(const TileSite& site, Builder& code, const Runs& runs,
              const std::function<void(const Exprs&)>& body, Unroll unroll) {
  // Enough accesses in flight to hide their latency, and not so many as to bloat the code.
  constexpr int64_t kMostExpanded = 16;
  const bool expands = rounds_of(site, runs) <= kMostExpanded;
  for_each_round(site, code, runs, expands ? Unroll::expanded : unroll,
                 [&](const Expr& /*round*/, const Exprs& at) { body(at); });
}

void deal_out(const TileSite& site, Builder& code, const Runs& runs,
              const std::function<Exprs(const Exprs&)>& compute,
              const std::function<void(const Exprs&, const Exprs&)>& store) {
  if (!overlaps_a_source(site, true)) {
    return deal_out(site, code, runs, [&](const Exprs& at) { store(at, compute(at)); });
  }
  const int64_t rounds = rounds_of(site, runs);
  if (rounds * runs.width > kMostHeldElements) {
    throw error(
        "the result in {} may overlap a source, so each thread would hold {} elements of "
        "it, and the limit is {}",
        site.region("dst").buffer->name, rounds * runs.width, kMostHeldElements)
        .with_fix("write to another buffer, or work on smaller tiles");
  }
  std::vector<Buffer> held;
  code.open();
  for_each_round(site, code, runs, Unroll::expanded, [&](const Expr& round, const Exprs& at) {
    for (const Expr& value : compute(at)) {
      held.push_back(make_buffer({"held", value.type(), Space::local, {integer(rounds)}}));
      code.store_raw(held.back(), {round}, value);
    }
  });
  const Block computing = code.close();
  for (const Buffer& buffer : held) code.allocate(buffer);
  code.emit_all(computing);
  synchronise(site.op.scope, code);
  for_each_round(site, code, runs, Unroll::expanded, [&](const Expr& round, const Exprs& at) {
    Exprs values;
    for (const Buffer& buffer : held) values.push_back(load(buffer, {round}));
    store(at, values);
  });
}

bool overlaps_a_source(const TileSite& site, bool may_be_same) {
  bool overlaps = false;
  for (const Argument& argument : std::span(site.op.arguments).subspan(1)) {
    const auto* source = std::get_if<Region>(&argument);
    if (source == nullptr) continue;
    const Aliasing aliasing = aliasing_of(site.region("dst"), *source, site.known);
    overlaps |= needs_ordering(aliasing, may_be_same, site.kernel);
  }
  return overlaps;
}

Scratch::Area& Scratch::area_for(const TileSite& site, int64_t bytes) {
  constexpr int64_t kLargestAlternating = 1024;
  const bool alternates = bytes <= kLargestAlternating;
  const Facts groups = site.known.facts(group_of(site.threads()));
  auto area = std::ranges::find_if(areas_, [&](const Area& each) {
    return each.threads == site.threads() && each.alternates == alternates;
  });
  if (area == areas_.end()) {
    area = areas_.insert(
        area, {site.threads(), alternates, variable("scratch_start", Type::pointer(Space::shared)),
               variable("scratch_bytes", kInt32), make_scalar("scratch_turn", kInt32), 0, groups});
  }
  const int64_t aligned = (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  area->bytes = std::max(area->bytes, aligned);
  area->groups = area->groups.either(groups);
  return *area;
}

void Scratch::exchange(const TileSite& site, Builder& code, Type element, const Shape& shape,
                       const std::function<void(const Buffer&)>& write,
                       const std::function<void(const Buffer&)>& read) {
  const bool is_alone = site.threads() == 1;
  BufferNode spec{"exchanged", element, is_alone ? Space::local : Space::shared};
  for (const int64_t extent : shape) spec.shape.push_back(integer(extent));
  spec.alignment = kScratchAlignment;
  const Buffer buffer = make_buffer(std::move(spec));
  if (is_alone) {
    write(code.allocate(buffer));
    return read(buffer);
  }

  check_attendance(site);
  const Area area = area_for(site, bytes_of(buffer));
  const Expr turn = area.alternates ? load(area.turn, {integer(0)}) : integer(0);
  write(code.view(buffer, apply(Op::offset, {area.start, turn})));
  if (area.alternates) code.store(area.turn, {integer(0)}, turn ^ area.size);
  synchronise(site.op.scope, code);
  read(buffer);
  if (!area.alternates) synchronise(site.op.scope, code);
}

Builder& Scratch::setup(const TileSite& site) {
  setup_.location = site.location;
  return setup_;
}

Block Scratch::declarations(const Location& location) {
  Builder& code = setup_;
  code.location = location;
  for (const Area& area : areas_) {
    const auto first = static_cast<int64_t>(area.groups.least);
    const int64_t groups = static_cast<int64_t>(area.groups.most) - first + 1;
    const int64_t bytes = area.bytes * (area.alternates ? 2 : 1);
    const Buffer memory = code.allocate(make_buffer({.name = "scratch",
                                                     .element = DType::uint8,
                                                     .space = Space::shared,
                                                     .shape = {integer(groups * bytes)},
                                                     .alignment = kScratchAlignment}));
    const Expr own = groups == 1 ? integer(0) : (group_of(area.threads) - first) * bytes;
    code.emit(Let{area.start, apply(Op::offset, {address(memory), own})});
    if (!area.alternates) continue;
    code.emit(Let{area.size, integer(area.bytes)});
    code.store(code.allocate(area.turn), {integer(0)}, integer(0));
  }
  return code.close();
}

}  // namespace ww::compiler
