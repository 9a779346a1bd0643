// What is certainly over in one cluster, as seen from some point in a run. It tracks two things:
//
//  - A *strand* is the memory accesses of one warp's threads, or the copies that land on one
//    barrier. Its time ticks at each release, and is known lane by lane, since one lane may have
//    released without the others. Knowledge of a strand travels only from a release to an acquire.
//  - A *timeline* counts events that finish in order: a warpgroup's wgmma groups, a barrier's
//    phases, a thread's bulk stores. That one has finished is a physical fact, so it travels with
//    any signal, however relaxed.
//
// Both are numbered within their cluster on first use, so a horizon is as long as the kernel is
// elaborate.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/sim/lanes.h"

namespace ww::sim {

using Strand = uint32_t;
using Timeline = uint32_t;
using Time = uint32_t;  // from 1; 0 is before everything

struct Event {
  Timeline timeline = 0;
  Time time = 0;
};

// A fence may order only some of a strand's accesses, so these are known apart.
enum class Domain : uint8_t { global, own_shared, peer_shared, barrier_init };
constexpr int kDomains = 4;

// Some orderings need a fence on the path between two accesses. A fence copies what is `seen` into
// its own channel, and channels travel together.
enum class Channel : uint8_t { seen, cta_fence, cluster_fence, gpu_fence, proxy_fence };
constexpr int kChannels = 5;

// A set of pairs of a channel and a domain.
using Aspects = uint32_t;
constexpr int kAspects = kChannels * kDomains;
constexpr Aspects kAllAspects = (1U << kAspects) - 1;

constexpr Aspects aspects_of(Channel channel) {
  return ((1U << kDomains) - 1) << (kDomains * static_cast<int>(channel));
}
constexpr Aspects aspects_of(Domain domain) {
  return kAllAspects / aspects_of(Channel::seen) << static_cast<int>(domain);
}
constexpr Aspects kSharedAspects = kAllAspects & ~aspects_of(Domain::global);

// The strands from `first` up to `end`.
struct Strands {
  Strand first = 0;
  Strand end = UINT32_MAX;
};

class Horizon {
 public:
  [[nodiscard]] Lanes lanes_at(Strand strand, Time time, Domain domain,
                               Channel channel = Channel::seen) const {
    return lanes_at(strand, time, kDomains * static_cast<int>(channel) + static_cast<int>(domain));
  }
  [[nodiscard]] bool knows(Event event) const {
    return event.time <= (event.timeline < timelines_.size() ? timelines_[event.timeline] : 0);
  }
  [[nodiscard]] bool includes(const Horizon& other) const;

  void learn(Strand strand, Lanes lanes, Time time, Aspects aspects = aspects_of(Channel::seen));
  void learn(Event event);
  // Copies what is seen of `strands` into the same domains of `into`.
  void copy_seen(Aspects into, Strands strands = {});

  void join(const Horizon& other, Aspects aspects = kAllAspects);
  void join_timelines(const Horizon& other);
  // Keeps as seen only what has passed through a fence of `channel`.
  void keep_fenced(Channel channel);
  // Keeps only what `other` knows too.
  void meet(const Horizon& other);

 private:
  using Times = std::array<Time, kAspects>;

  // Some lanes of a strand, which are known further than the rest.
  struct Lead {
    Strand strand;
    Time time;
    Lanes lanes;
    Aspects aspects;
  };

  [[nodiscard]] Lanes lanes_at(Strand strand, Time time, int aspect) const {
    if (strand >= strands_.size()) return 0;
    return time <= strands_[strand][aspect] ? kAllLanes : leading_lanes(strand, time, aspect);
  }
  [[nodiscard]] Lanes leading_lanes(Strand strand, Time time, int aspect) const;
  void add_lead(Lead lead);
  void drop_overtaken_leads();

  std::vector<Times> strands_;  // how far all lanes are known
  std::vector<Lead> leads_;     // sorted by strand
  std::vector<Time> timelines_;
};

}  // namespace ww::sim
