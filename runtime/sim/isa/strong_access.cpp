#include "runtime/sim/isa/strong_access.h"

namespace ww::sim {
namespace {

std::map<uint64_t, Clock>& releases_at(Warp& warp, const Location& location) {
  return location.cta != nullptr ? location.cta->releases : warp.cluster.grid.memory.releases;
}

}  // namespace

void acquire_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering) {
  if (!warp.checking()) return;
  PerLane<const Clock*> carried{};
  for (int lane : Each(lanes)) {
    if (!access[lane].can_race()) continue;
    const auto& releases = releases_at(warp, access[lane]);
    if (const auto found = releases.find(access[lane].address); found != releases.end())
      carried[lane] = &found->second;
  }
  for_each_distinct(carried, lanes, [&](const Clock* released, Lanes same) {
    if (released == nullptr) return;
    const Clock clock = released->entering(warp.cluster.id);
    if (ordering.acquires) {
      warp.clock.acquire(same, clock);
    } else {
      warp.clock.acquire_relaxed(same, clock);
      warp.cta.noticed.join(clock);
    }
  });
}

void release_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering,
                     bool continues) {
  if (!warp.checking()) return;
  const bool publishes = ordering.releases || warp.cluster.has_fenced;
  PerLane<const std::byte*> flags{};
  for (int lane : Each(lanes)) flags[lane] = access[lane].can_race() ? access[lane].data : nullptr;
  for_each_distinct(flags, lanes, [&](const std::byte* flag, Lanes same) {
    if (flag == nullptr) return;
    const Location& location = access[first_lane(same)];
    auto& releases = releases_at(warp, location);
    if (!continues) releases.erase(location.address);
    if (!publishes) return;

    const bool leaves_cta = location.cta != &warp.cta && ordering.scope != Scope::cta;
    Clock clock;
    if (ordering.releases)
      warp.clock.release(same, clock);
    else
      warp.clock.release_relaxed(same, leaves_cta ? Channel::wide_fence : Channel::cta_fence,
                                 clock);
    releases[location.address].join(location.cta != nullptr ? clock
                                                            : clock.leaving(warp.cluster.id));
  });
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

  const auto explain = [location] {
    const std::string name = location.name();
    return Stall{message("spins on {}", name), "",
                 message("nothing that can still run changes {}", name), Suspicion::possible};
  };
  // It sleeps until the cluster has nothing better to do.
  warp.resume_when(lanes, {[] { return false; }, explain,
                           access.reaches_global() ? Wait::Kind::global_poll : Wait::Kind::poll});
}

}  // namespace ww::sim
