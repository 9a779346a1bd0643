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

void WarpClock::release_relaxed(Lanes lanes, Scope scope, Clock& into) const {
  if (!enabled_) return;
  for (const View& view : views_) {
    if ((view.lanes & lanes) == 0) continue;
    Clock fenced = *view.clock;
    fenced.keep_fenced(fence_channel(scope));
    into.join(fenced);
  }
}

void WarpClock::acquire(Lanes lanes, const Clock& from) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.join(from); });
}

void WarpClock::acquire_relaxed(Lanes lanes, Scope scope, const Clock& from) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.join_timelines(from); });
  Lanes left = lanes;
  for (size_t i = 0, count = noticed_.size(); i < count; ++i) {
    if (noticed_[i].scope != scope || (noticed_[i].lanes & lanes) == 0) continue;
    if (const Lanes others = noticed_[i].lanes & ~lanes)
      noticed_.emplace_back(noticed_[i]).lanes = others;
    Noticed& noticed = noticed_[i];
    noticed.lanes &= lanes;
    noticed.time = now_;
    noticed.clock.join(from);
    left &= ~noticed.lanes;
  }
  if (left != 0) noticed_.push_back({left, scope, now_, from});
}

void WarpClock::draw_ticket(Lanes lanes, const Clock& from) {
  edit(lanes, [&](Clock& clock, Lanes) { clock.draw_ticket(from); });
}

void WarpClock::acquire_by_fence(Lanes lanes, Scope scope, Aspects domains) {
  for (const Noticed& noticed : noticed_)
    if (noticed.scope <= scope)
      edit(lanes & noticed.lanes, [&](Clock& clock, Lanes) { clock.join(noticed.clock, domains); });
}

void WarpClock::acquire_by_fence(Lanes lanes, Scope scope, const WarpClock& reader) {
  for (const Noticed& noticed : reader.noticed_) {
    Lanes later = 0;
    for (const View& view : views_)
      if ((view.clock->lanes_at(reader.strand_, noticed.time, Domain::own_shared) &
           noticed.lanes) != 0)
        later |= view.lanes;
    if (noticed.scope <= scope) acquire(lanes & later, noticed.clock);
  }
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

void WarpClock::fence(Lanes lanes, Aspects channels, const Fenced& fenced) {
  const bool reaches_peers = fenced.not_in_peers.first == fenced.not_in_peers.end;
  const Aspects own =
      channels & fenced.domains & (reaches_peers ? kAllAspects : ~aspects_of(Domain::peer_shared));
  edit(lanes, [&](Clock& clock, Lanes those) {
    clock.fence(channels, fenced);
    clock.learn(strand_, those, now_, own);
  });
  ++now_;
}

void WarpClock::fence_barrier_inits(Lanes lanes, Aspects channels) {
  edit(lanes, [&](Clock& clock, Lanes own) {
    clock.learn(strand_, own, now_, channels & aspects_of(Domain::barrier_init));
  });
  ++now_;
}

}  // namespace ww::sim
