#include "runtime/sim/check/warp_clock.h"

#include <algorithm>

namespace ww::sim {

template <class Change>
void WarpClock::edit(Lanes lanes, Change change) {
  if (!enabled_) return;
  for (size_t i = 0, count = views_.size(); i < count; ++i) {
    if ((views_[i].lanes & lanes) == 0) continue;
    if (const Lanes others = views_[i].lanes & ~lanes) views_.push_back({others, views_[i].clock});
    View& view = views_[i];
    view.lanes &= lanes;
    if (view.clock.use_count() > 1) view.clock = std::make_shared<Clock>(*view.clock);
    change(*view.clock, view.lanes);
  }
}

WarpClock::WarpClock(Strand strand, Timeline progress, bool enabled)
    : strand_(strand),
      progress_{progress, 0},
      enabled_(enabled),
      views_{{kAllLanes, std::make_shared<Clock>()}} {
  mark_progress();
}

const std::shared_ptr<Clock>& WarpClock::of(int lane) const {
  return std::ranges::find_if(views_, [&](const View& view) { return has_lane(view.lanes, lane); })
      ->clock;
}

Event WarpClock::mark_progress() {
  ++progress_.time;
  learn(kAllLanes, progress_);
  return progress_;
}

void WarpClock::release(Lanes lanes, Clock& into) {
  if (!enabled_) return;
  for (const View& view : views_)
    if ((view.lanes & lanes) != 0) into.join(*view.clock);
  into.learn(strand_, lanes, now_++);
}

void WarpClock::release_relaxed(Lanes lanes, Channel fenced, Clock& into) const {
  for (const View& view : views_)
    if ((view.lanes & lanes) != 0) into.join_fenced(*view.clock, fenced);
}

void WarpClock::acquire(Lanes lanes, const Clock& from) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.join(from); });
}

void WarpClock::acquire_relaxed(Lanes lanes, const Clock& from) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.join_timelines(from); });
}

void WarpClock::learn(Lanes lanes, Event event) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.learn(event); });
}

void WarpClock::learn(Lanes lanes, Strand strand, Time time) {
  edit(lanes, [&](Clock& clock, Lanes own) { clock.learn(strand, own, time); });
}

void WarpClock::synchronize(Lanes lanes) {
  if (!enabled_) return;
  if (views_.size() == 1 && lanes == kAllLanes) {
    learn(lanes, strand_, now_++);
    return;
  }
  auto shared = std::make_shared<Clock>();
  release(lanes, *shared);
  for (View& view : views_) view.lanes &= ~lanes;
  std::erase_if(views_, [](const View& view) { return view.lanes == 0; });
  views_.push_back({lanes, std::move(shared)});
}

void WarpClock::fence(Lanes lanes, Channel channel) {
  edit(lanes, [&](Clock& clock, Lanes own) {
    clock.fence(channel);
    clock.learn(strand_, own, now_, channel);
  });
  ++now_;
}

}  // namespace ww::sim
