// Fences. Memory here is sequentially consistent, so they matter to the checker alone.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

// A fence serves for every narrower scope too.
constexpr Aspects channels_within(Scope scope) {
  Aspects channels = 0;
  for (const Scope each : {Scope::cta, Scope::cluster, Scope::gpu})
    if (each <= scope) channels |= aspects_of(fence_channel(each));
  return channels;
}

// The accesses to a state space, as `warp` names it; to every one for Space::generic.
Fenced accesses_to(Space space, const Warp& warp) {
  if (space == Space::generic) return {};
  if (space == Space::global) return {aspects_of(Domain::global)};
  return {kSharedAspects, space == Space::shared ? warp.cta.strands() : Strands{0, 0}};
}

Space restriction(Decoder& d, const Ordering& ordering) {
  const auto which =
      d.accept_one_of({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  if (!which) return Space::generic;
  if (ordering.acquires != (which == 1) || ordering.releases != (which == 0))
    d.fail("a fence releases .shared::cta, or acquires .shared::cluster");
  return which == 0 ? Space::shared : Space::shared_cluster;
}

void order(Warp& warp, Lanes lanes, const Ordering& ordering, Space space) {
  const Fenced fenced = accesses_to(space, warp);
  if (ordering.acquires) warp.clock.acquire_by_fence(lanes, ordering.scope, fenced.domains);
  // One thread often polls for its CTA, whose threads then synchronise and fence.
  if (ordering.acquires && space == Space::generic)
    for (const Warp& reader : warp.cta.warps)
      warp.clock.acquire_by_fence(lanes, ordering.scope, reader.clock);
  if (!ordering.releases) return;
  warp.cluster.has_fenced = true;
  warp.clock.fence(lanes, channels_within(ordering.scope), fenced);
}

Action thread_fence(Decoder& d) {
  const Ordering ordering = d.memory_ordering({.acquires = true, .releases = true});
  if (ordering.scope == Scope::none) d.fail("a scope is missing");
  if (d.accept("mbarrier_init"))
    return [=](Warp& warp, Lanes lanes) {
      warp.cluster.has_fenced = true;
      warp.clock.fence_barrier_inits(lanes, channels_within(ordering.scope));
    };
  return [ordering, space = restriction(d, ordering)](Warp& warp, Lanes lanes) {
    order(warp, lanes, ordering, space);
  };
}

Action async_proxy_fence(Decoder& d) {
  return [space = d.space()](Warp& warp, Lanes lanes) {
    warp.clock.fence(lanes, aspects_of(Channel::proxy_fence), accesses_to(space, warp));
  };
}

// A pair of these synchronises through a relaxed signal, as thread fences do.
Action restricted_async_proxy_fence(Decoder& d) {
  const Ordering ordering = d.memory_ordering({Scope::cluster});
  const Space space = restriction(d, ordering);
  if (space == Space::generic) d.fail("it is modelled only with .sync_restrict");
  return [=](Warp& warp, Lanes lanes) {
    order(warp, lanes, ordering, space);
    warp.clock.fence(lanes, aspects_of(Channel::proxy_fence), accesses_to(space, warp));
  };
}

Action tcgen05_fence_before(Decoder& d) {
  d.require(Feature::tcgen05);
  return [](Warp& warp, Lanes lanes) {
    for (const auto& pipe : {warp.units.tmem_loads, warp.units.tmem_stores})
      if (pipe) warp.clock.learn(lanes, Event{fenced_timeline(pipe->timeline), pipe->retired});
  };
}

Action tcgen05_fence_after(Decoder& d) {
  d.require(Feature::tcgen05);
  return [](Warp& warp, Lanes lanes) {
    for (const auto& view : warp.clock.views())
      if ((view.lanes & lanes) != 0) warp.units.tcgen05_fenced.join_timelines(*view.clock);
  };
}

}  // namespace

void add_fences(InstructionSet& set) {
  set["fence"] = set["membar"] = thread_fence;
  // Memory has no second address here.
  set["fence.proxy.alias"] =
      set["membar.proxy.alias"] = [](Decoder&) -> Action { return [](Warp&, Lanes) {}; };
  set["fence.proxy.async"] = async_proxy_fence;
  set["fence.proxy.async::generic"] = restricted_async_proxy_fence;
  set["tcgen05.fence::before_thread_sync"] = tcgen05_fence_before;
  set["tcgen05.fence::after_thread_sync"] = tcgen05_fence_after;
}

}  // namespace ww::sim
