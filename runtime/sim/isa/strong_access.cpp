#include "runtime/sim/isa/strong_access.h"

namespace ww::sim {
namespace {

Flags& flags_at(Warp& warp, const Location& location) {
  return location.cta != nullptr ? location.cta->flags : warp.cluster.grid.memory.flags;
}

// Calls `visit` with each audience that `warp` belongs to, and reaches at `location` with `scope`.
// Where every scope is the widest, the narrower audiences would only repeat it.
template <class Visit>
void for_each_audience(const Warp& warp, const Location& location, Scope scope, Visit visit) {
  const Cluster& cluster = warp.cluster;
  const Scope widest = location.cta != nullptr ? std::min(scope, Scope::cluster) : scope;
  const auto takes = [&](Scope each) {
    return each == widest || (each < widest && cluster.grid.program.has_narrow_scopes);
  };
  if (takes(Scope::cta)) visit(Audience{Scope::cta, cluster.id, warp.cta.rank});
  if (takes(Scope::cluster)) visit(Audience{Scope::cluster, cluster.id});
  if (takes(Scope::gpu)) visit(Audience{});
}

// Calls `visit(location, lanes)` for each place that other threads can reach.
template <class Visit>
void for_each_flag(Lanes lanes, const WarpAccess& access, Visit visit) {
  PerLane<const std::byte*> flags{};
  for (int lane : Each(lanes)) flags[lane] = access[lane].can_race() ? access[lane].data : nullptr;
  for_each_distinct(flags, lanes, [&](const std::byte* flag, Lanes same) {
    if (flag != nullptr) visit(access[first_lane(same)], same);
  });
}

}  // namespace

void acquire_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering) {
  if (!warp.checking()) return;
  for_each_flag(lanes, access, [&](const Location& flag, Lanes same) {
    for_each_audience(warp, flag, ordering.scope, [&](Audience audience) {
      const Clock* released = flags_at(warp, flag).released(flag.address, audience);
      if (released == nullptr) return;
      const Clock clock = released->entering(warp.cluster.id);
      if (ordering.acquires)
        warp.clock.acquire(same, clock);
      else
        warp.clock.acquire_relaxed(same, audience.scope, clock);
    });
  });
}

void release_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering,
                     bool continues) {
  if (!warp.checking()) return;
  Cluster& cluster = warp.cluster;
  const bool publishes = ordering.releases || cluster.has_fenced;
  if (continues && !publishes) return;
  for_each_flag(lanes, access, [&](const Location& flag, Lanes same) {
    if (!continues) flags_at(warp, flag).forget(flag.address);
    if (!publishes) return;
    Clock released;
    if (ordering.releases) warp.clock.release(same, released);
    for_each_audience(warp, flag, ordering.scope, [&](Audience audience) {
      if (!ordering.releases) {
        released = {};
        warp.clock.release_relaxed(same, audience.scope, released);
      }
      if (audience.scope == Scope::gpu) {
        released = released.leaving(cluster.id);
        cluster.has_published = true;
      }
      flags_at(warp, flag).release(flag.address, audience, released);
    });
  });
}

void draw_ticket(Warp& warp, Lanes lanes, const WarpAccess& access) {
  if (!warp.checking() || !warp.cluster.has_fenced) return;
  for_each_flag(lanes, access, [&](const Location& counter, Lanes same) {
    if (counter.cta != nullptr) {
      counter.cta->is_signalling = true;
      return;
    }
    Flags& flags = flags_at(warp, counter);
    flags.tickets.insert(counter.address);
    if (const Clock* released = flags.released(counter.address, {}))
      warp.clock.draw_ticket(same, *released);
  });
}

Access ordered_access(Warp& warp, Lanes lanes, const WarpAccess& access, Touch touch,
                      const Ordering& ordering) {
  Access result = thread_access(warp, lanes, touch, ordering.scope);
  if (ordering.scope == Scope::none || access.shared() != lanes) return result;
  warp.cta.is_signalling |= warp.instruction().polls;
  result.is_signal = warp.cta.is_signalling;
  result.is_volatile_data = ordering.is_volatile && !result.is_signal;
  return result;
}

void pause_if_spinning(Warp& warp, Lanes lanes, const WarpAccess& access, int bytes) {
  uint64_t digest = lanes;
  for (int lane : Each(lanes)) {
    digest = Random::mix(digest + access[lane].address);
    for (int i = 0; i < bytes; ++i)
      digest = digest * 257 + std::to_integer<uint64_t>(access[lane].data[i]);
  }
  const Location location = access[first_lane(lanes)];
  if (!warp.sees_again(digest) || !location.can_race()) return;

  const auto explain = [location, site = warp.instruction().site] {
    const std::string name = location.name(site);
    return Stall{message("spins on {}", name), "",
                 message("nothing that can still run changes {}", name), Suspicion::possible};
  };
  // It sleeps until the cluster has nothing better to do.
  warp.resume_when(lanes, {[] { return false; }, explain,
                           access.reaches_global() ? Wait::Kind::global_poll : Wait::Kind::poll});
}

}  // namespace ww::sim
