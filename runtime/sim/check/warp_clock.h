#pragma once

#include <memory>
#include <vector>

#include "runtime/sim/check/clock.h"

namespace ww::sim {

// What each lane of a warp knows. Lanes that know the same share one *view*: a warp has a single
// view until, say, its elected lane waits on a barrier alone, and again after the next warp sync.
// Views are copied on write, so holding on to one is a free snapshot.
class WarpClock {
 public:
  struct View {
    Lanes lanes;
    std::shared_ptr<Clock> clock;
  };

  // With `enabled` false nothing is ever learned, which makes every operation trivial.
  WarpClock(Strand strand, Timeline progress, bool enabled);

  [[nodiscard]] Strand strand() const { return strand_; }
  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] const std::vector<View>& views() const { return views_; }
  [[nodiscard]] const std::shared_ptr<Clock>& of(int lane) const;

  // The event that the warp has started, and a new one that it has come this far.
  [[nodiscard]] Event start() const { return {progress_.timeline, 1}; }
  Event mark_progress();

  void release(Lanes lanes, Clock& into);
  // Releases what has passed a fence of `scope`.
  void release_relaxed(Lanes lanes, Scope scope, Clock& into) const;
  void acquire(Lanes lanes, const Clock& from);
  // The rest of `from` is acquired by a later fence of at least `scope`.
  void acquire_relaxed(Lanes lanes, Scope scope, const Clock& from);
  void draw_ticket(Lanes lanes, const Clock& from);
  void acquire_by_fence(Lanes lanes, Scope scope, Aspects domains);
  // The same, for the relaxed reads by any of `reader`'s lanes that happened before the fence.
  void acquire_by_fence(Lanes lanes, Scope scope, const WarpClock& reader);
  // Acquires, in every lane, a clock that every lane has just released into.
  void adopt(std::shared_ptr<Clock> clock) { views_ = {{kAllLanes, std::move(clock)}}; }
  void learn(Lanes lanes, Event event);
  void learn(Lanes lanes, Strand strand, Time time);

  // Orders the lanes among themselves.
  void synchronize(Lanes lanes);
  void fence(Lanes lanes, Aspects channels, const Fenced& fenced);
  // Fences the lanes' own initialisations of barriers, and nothing else.
  void fence_barrier_inits(Lanes lanes, Aspects channels);

 private:
  // What some lanes' relaxed reads have found, the last of them at `time`.
  struct Noticed {
    Lanes lanes;
    Scope scope;
    Time time;
    Clock clock;
  };

  template <class Change>
  void edit(Lanes lanes, Change change);

  Strand strand_;
  Event progress_;
  bool enabled_;
  Time now_ = 1;
  std::vector<View> views_;
  std::vector<Noticed> noticed_;  // those of one scope have no lane in common
};

}  // namespace ww::sim
