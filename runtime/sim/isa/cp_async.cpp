// The per-thread asynchronous copies from global to shared memory. They have a strand of their own,
// whose time ticks at each commit.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/machine/warp_access.h"

namespace ww::sim {
namespace {

CpAsyncGroups& groups_of(Warp& warp) {
  auto& groups = warp.units.cp_async;
  if (!groups) groups = {.strand = warp.cluster.new_strand()};
  return *groups;
}

// A trace knows only timelines. This one is no real one's number.
Event traced_end(const CpAsyncGroups& groups, Time time) { return {~groups.strand, time}; }

Action copy(Decoder& d) {
  const bool has_policy = d.cache_hints();
  d.expect_one_of({"shared", "shared::cta"});
  d.expect("global");
  const Address to = d.address(Space::shared);
  const Address from = d.address(Space::global);
  const auto bytes = static_cast<uint64_t>(d.immediate(4, 16));
  if (!std::has_single_bit(bytes)) d.fail("the size must be 4, 8 or 16");
  const bool has_limit = d.operands_left() > (has_policy ? 1 : 0);
  const bool skips = has_limit && d.register_bits() == 1;
  const Operand limit =
      has_limit ? d.source(skips ? kPred : kB32) : d.symbols.constant(bytes, false);
  if (has_policy) d.source(kB64);
  d.set_flow(Flow::own);  // a copy of no bytes may have any address

  return [=](Warp& warp, Lanes lanes) {
    const CpAsyncGroups& groups = groups_of(warp);
    Access access{warp.witness(lanes), groups.strand, groups.now, Path::cp_async};
    warp.marks.require_defined(warp, limit, lanes, "the size of a copy");
    PerLane<uint64_t> sizes{};
    for (int lane : Each(skips ? lanes & ~warp.registers.test(limit) : lanes))
      sizes[lane] = skips ? bytes : warp.registers.get(limit, lane);

    WarpAccess destination(warp, lanes, to, {bytes, bytes, true});
    for_each_distinct(sizes, lanes, [&](uint64_t size, Lanes same) {
      if (size > bytes)
        warp.fault(Rule::invalid_operand, same,
                   message("cp.async reads {} bytes to copy {}", size, bytes));
      WarpAccess source(warp, size == 0 ? 0 : same, from, {size, bytes, false});
      for (int lane : Each(same)) {
        std::array<std::byte, 16> padded{};
        if (size != 0) std::memcpy(padded.data(), source[lane].data, size);
        std::memcpy(destination[lane].data, padded.data(), bytes);
      }
      Access read = access;
      read.reads = true;
      source.finish(read);
    });
    access.writes = true;
    destination.finish(access);
    if (Trace* trace = warp.cluster.trace)
      trace->start(Activity::load, access.who,
                   warp.cta.tile_at(destination[first_lane(lanes)].address, access.who.site),
                   traced_end(groups, groups.now));
  };
}

void commit(Warp& warp, Lanes lanes) {
  CpAsyncGroups& groups = groups_of(warp);
  groups.groups.push_back({lanes, groups.now++});
}

// Each lane counts back over its own groups.
void wait(Warp& warp, Lanes lanes, int64_t left_pending) {
  CpAsyncGroups& groups = groups_of(warp);
  PerLane<int64_t> newer{};
  for (auto group = groups.groups.rbegin(); group != groups.groups.rend(); ++group) {
    Lanes finished = 0;
    for (int lane : Each(group->lanes & lanes))
      if (newer[lane]++ >= left_pending) finished |= lane_bit(lane);
    warp.clock.learn(finished, groups.strand, group->time);
    if (Trace* trace = warp.cluster.trace; trace != nullptr && finished != 0)
      trace->finish(traced_end(groups, group->time));
    group->lanes &= ~finished;
  }
  std::erase_if(groups.groups, [](const auto& group) { return group.lanes == 0; });
}

Action arrive_when_done(Decoder& d) {
  const bool adds_own_arrival = !d.accept("noinc");
  d.expect("b64");
  d.signals_barrier();
  const Address address = d.address(d.space());
  return [=](Warp& warp, Lanes lanes) {
    const auto barriers = live_barriers(warp, lanes, address);
    if (!barriers) return;
    CpAsyncGroups& groups = groups_of(warp);
    for_each_distinct(*barriers, lanes, [&](MBarrier* barrier, Lanes same) {
      if (adds_own_arrival) barrier->expect_arrivals(std::popcount(same), 0);
      warp.cluster.later(
          groups.busy_until,
          [barrier, who = warp.witness(same), strand = groups.strand, time = groups.now,
           end = traced_end(groups, groups.now), known = warp.clock.of(first_lane(same))] {
            if (Trace* trace = barrier->cta.cluster.trace) trace->finish(end);
            barrier->gathered().join_timelines(*known);
            barrier->gathered().learn(strand, who.lanes, time);
            barrier->arrive(who, *known, std::popcount(who.lanes));
          });
    });
    ++groups.now;
  };
}

}  // namespace

void add_cp_async(InstructionSet& set) {
  set["cp.async"] = copy;
  set["cp.async.mbarrier.arrive"] = arrive_when_done;
  set["cp.async.commit_group"] = [](Decoder&) -> Action { return commit; };
  set["cp.async.wait_group"] = [](Decoder& d) -> Action {
    return
        [count = d.immediate(0, INT32_MAX)](Warp& warp, Lanes lanes) { wait(warp, lanes, count); };
  };
  set["cp.async.wait_all"] = [](Decoder&) -> Action {
    return [](Warp& warp, Lanes lanes) {
      commit(warp, lanes);
      wait(warp, lanes, 0);
    };
  };
}

}  // namespace ww::sim
