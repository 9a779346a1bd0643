// Fences. Memory here is sequentially consistent, so they matter to the checker alone.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

Action thread_fence(Decoder& d) {
  const Ordering ordering = d.ordering({.acquires = true, .releases = true});
  if (ordering.scope == Scope::none) d.fail("a scope is missing");
  // A restricted fence is taken for a whole one.
  d.accept_one_of(
      {"mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  return [=](Warp& warp, Lanes lanes) {
    if (ordering.acquires) warp.clock.acquire(lanes, warp.cta.noticed);
    if (!ordering.releases) return;
    warp.cluster.has_fenced = true;
    warp.clock.fence(lanes, Channel::cta_fence);
    if (ordering.scope != Scope::cta) warp.clock.fence(lanes, Channel::wide_fence);
  };
}

Action async_proxy_fence(Decoder& d) {
  const Space space = d.space();
  return [=](Warp& warp, Lanes lanes) {
    if (space != Space::global) warp.clock.fence(lanes, Channel::shared_proxy_fence);
    if (space == Space::global || space == Space::generic)
      warp.clock.fence(lanes, Channel::global_proxy_fence);
  };
}

Action restricted_async_proxy_fence(Decoder& d) {
  d.ordering({});
  d.expect_one_of({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  return [](Warp& warp, Lanes lanes) { warp.clock.fence(lanes, Channel::shared_proxy_fence); };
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
  set["fence.proxy.async"] = async_proxy_fence;
  set["fence.proxy.async::generic"] = restricted_async_proxy_fence;
  set["tcgen05.fence::before_thread_sync"] = tcgen05_fence_before;
  set["tcgen05.fence::after_thread_sync"] = tcgen05_fence_after;
}

}  // namespace ww::sim
