// Happens-before, as vector clocks.
//
// A Clock says what is certainly over, as seen from some point in a run. It tracks two things:
//
//  - A *strand* is the memory accesses of one warp's threads. Its time ticks at each release, and
//    is known with a mask, since one lane may have released without the others. Knowledge of a
//    strand travels only from a release to an acquire.
//  - A *timeline* counts events that finish in order: a warpgroup's wgmma groups, a barrier's
//    phases, a thread's bulk stores. That one has finished is a physical fact, so it travels with
//    any signal, however relaxed.
//
// Both are numbered within their cluster on first use, so a clock is as long as the kernel is
// elaborate. What it knows of other clusters is kept apart, and is nearly always nothing.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/sim/lanes.h"

namespace ww::sim {

using ClusterId = uint32_t;
using Strand = uint32_t;
using Timeline = uint32_t;
using Time = uint32_t;  // from 1; 0 is before everything

struct Event {
  Timeline timeline = 0;
  Time time = 0;
};

// How far a strand is known: every lane up to `all`, and `lanes` up to `some`.
struct Reach {
  Time all = 0;
  Time some = 0;
  Lanes lanes = 0;

  [[nodiscard]] Lanes lanes_at(Time time) const {
    if (time <= all) return kAllLanes;
    return time <= some ? lanes : 0;
  }
  void extend(Lanes more, Time time);
  void join(const Reach& other);
  bool operator==(const Reach&) const = default;
};

// Some orderings need a fence on the path between two accesses. A fence copies what is `seen` into
// its own channel, and channels travel together.
enum class Channel : uint8_t {
  seen,
  cta_fence,
  wide_fence,
  shared_proxy_fence,
  global_proxy_fence
};
constexpr int kChannels = 5;

// What is known of one cluster.
class Horizon {
 public:
  [[nodiscard]] Lanes lanes_at(Strand strand, Time time, Channel channel = Channel::seen) const {
    return strand < strands_.size() ? strands_[strand][static_cast<int>(channel)].lanes_at(time)
                                    : 0;
  }
  [[nodiscard]] bool knows(Event event) const {
    return event.time <= (event.timeline < timelines_.size() ? timelines_[event.timeline] : 0);
  }

  void learn(Strand strand, Lanes lanes, Time time, Channel channel = Channel::seen);
  void learn(Event event);
  void copy_seen_to(Channel channel);

  void join(const Horizon& other);
  void join_timelines(const Horizon& other);
  // Takes as seen only what `other` has passed through a fence of `channel`.
  void join_fenced(const Horizon& other, Channel channel);
  // Keeps only what `other` knows too.
  void meet(const Horizon& other);

 private:
  std::vector<std::array<Reach, kChannels>> strands_;
  std::vector<Time> timelines_;
};

class Clock : public Horizon {
 public:
  // Null if nothing is known of that cluster.
  [[nodiscard]] const Horizon* of_other(ClusterId cluster) const;

  void fence(Channel channel);
  void join(const Clock& other);
  void join_fenced(const Clock& other, Channel channel);

  // A clock kept in global memory belongs to no cluster. These convert to and from that form.
  [[nodiscard]] Clock leaving(ClusterId home) const;
  [[nodiscard]] Clock entering(ClusterId home) const;

 private:
  using Other = std::pair<ClusterId, std::shared_ptr<const Horizon>>;
  void join_others(const std::vector<Other>& more);

  std::vector<Other> others_;  // sorted
};

}  // namespace ww::sim
