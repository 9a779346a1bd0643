#include "runtime/sim/machine/mbarrier.h"

#include <algorithm>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {

MBarrier::MBarrier(Cta& cta, uint32_t offset)
    : cta(cta),
      offset(offset),
      completions_{cta.cluster.new_timelines(1)},
      copies_started_{cta.cluster.new_timelines(1)} {}

std::string MBarrier::name() const { return cta.name_of(offset); }

std::string MBarrier::state() const {
  std::string text = message("{} is in phase {}, with {} of {}", name(), phase(),
                             expected_ - pending_, count_of(expected_, "arrival"));
  if (bytes_expected_ != 0 || bytes_landed_ != 0)
    text += message(" and {} of {} expected bytes", bytes_landed_, bytes_expected_);
  return text;
}

void MBarrier::initialize(const Access& initializer, int64_t count) {
  initializer_ = initializer;
  expected_ = pending_ = count;
  bytes_expected_ = bytes_landed_ = 0;
  completions_at_init_ = completions_.time;
  completer_.reset();
  observers_.clear();
  has_remote_arrivals_ = false;
  cta.cluster.note_progress();
}

void MBarrier::check_initialized(const Warp& warp, int lane) const {
  if (!warp.checking()) return;
  const Witness user = warp.witness(lane_bit(lane));
  const Access& init = *initializer_;
  Lanes known = warp.clock.of(lane)->lanes_at(init.actor, init.time);
  if (user.warp == init.who.warp) known |= user.lanes;
  if ((known & init.who.lanes) != 0) return;
  warp.report({Rule::barrier_uninitialized,
               message("{} may be used before it is initialised", name()),
               {{user, "uses it"}, {init.who, "initialises it"}},
               {},
               &warp.cta == &cta
                   ? "synchronise the CTA after initialising its barriers"
                   : "follow the initialisation with fence.mbarrier_init and a cluster "
                     "barrier, before any peer uses it"});
}

void MBarrier::count_towards_phase(const Witness& who, const Horizon& known,
                                   std::string_view action) {
  cta.cluster.note_progress();
  if (!cta.cluster.checking() || !completer_ || known.knows(completions_)) return;
  cta.cluster.reports.add(
      {Rule::barrier_overrun,
       message("{} is signalled in phase {}, but nothing orders that after the end of phase {}",
               name(), phase(), phase() - 1),
       {{who, std::string(action)}, {*completer_, message("completed phase {}", phase() - 1)}},
       {state()},
       "the arrival count or the expect_tx bytes are too low, too many threads signal (one thread "
       "commits or arrives, not its whole warp), or the signaller does not wait for its consumer"});
}

void MBarrier::arrive(const Witness& who, const Horizon& known, int64_t count) {
  if (!is_live()) return;  // invalidated while this arrival was on its way
  count_towards_phase(who, known, "arrives");
  if (count > pending_)
    cta.cluster.reports.add({Rule::barrier_overrun,
                             message("{} gets more arrivals than it expects", name()),
                             {{who, "arrives"}},
                             {state()},
                             "raise the barrier's arrival count, or let fewer threads arrive"});
  pending_ -= std::min(count, pending_);
  complete_if_due(who);
}

void MBarrier::expect_bytes(const Witness& who, const Horizon& known, int64_t bytes) {
  count_towards_phase(who, known, "expects bytes");
  bytes_expected_ += bytes;
  complete_if_due(who);
}

void MBarrier::expect_arrivals(int64_t for_this_phase, int64_t for_later_phases) {
  pending_ += for_this_phase;
  expected_ += for_later_phases;
}

Event MBarrier::start_copy(Warp& warp, int lane, int64_t bytes) {
  ++copies_started_.time;
  last_copier_ = warp.witness(lane_bit(lane));
  cta.cluster.later(copies_busy_until_, [this, bytes, copy = copies_started_, who = last_copier_,
                                         known = warp.clock.of(lane)] {
    copies_landed_ = copy.time;
    if (!is_live()) return;
    count_towards_phase(who, *known, "lands a copy's bytes");
    gathered_.join_timelines(*known);
    gathered_.learn(copy);
    bytes_landed_ += bytes;
    complete_if_due(who);
  });
  cta.visit(warp, lane_bit(lane), copies_started_);
  return copies_started_;
}

void MBarrier::complete_if_due(const Witness& who) {
  if (pending_ != 0 || bytes_expected_ != bytes_landed_) return;
  Reports& reports = cta.cluster.reports;
  if (copies_landed_ != copies_started_.time)
    reports.add({Rule::barrier_bytes,
                 message("{} completes a phase while a copy to it is still in flight", name()),
                 {{last_copier_, "started the copy"}, {who, "completes the phase"}},
                 {state()},
                 "expect_tx must count the bytes of every copy of the phase"});
  for (const auto& [wait, observer] : observers_)
    if (!gathered_.knows(wait))
      reports.add(
          {Rule::barrier_late_wait,
           message("{} can move on before a waiter has looked, which would leave it waiting "
                   "for ever",
                   name()),
           {{observer, "waits for it"}, {who, message("completes phase {}", phase())}},
           {state()},
           "only warps that the next phase depends on may wait on a barrier; check too that "
           "its arrival count includes them all, and that each wait flips its phase"});
  observers_.clear();

  ++completions_.time;
  gathered_.learn(completions_);
  completed_ = gathered_;
  completer_ = who;
  pending_ = expected_;
  bytes_expected_ = bytes_landed_ = 0;
}

void MBarrier::observe(Warp& warp, Lanes lanes, Scope scope) {
  if (!warp.checking()) return;
  const Witness who = warp.witness(lanes);
  const Event previous{completions_.timeline, completions_.time - 1};
  if (phase() >= 2 && !warp.clock.of(first_lane(lanes))->knows(previous))
    warp.report({Rule::barrier_early_wait,
                 message("a wait for phase {} of {} could also have passed before phase {} ended",
                         phase() - 1, name(), phase() - 2),
                 {{who, "waits for it"}},
                 {state()},
                 "a parity cannot tell phases two apart: wait for every phase in turn, and flip "
                 "the parity each time the ring wraps"});
  if (has_remote_arrivals_ && scope == Scope::cta)
    warp.report(Rule::cluster_scope, lanes,
                message("{} gets arrivals from another CTA, but is waited on at CTA scope", name()),
                "wait with .acquire.cluster");

  if (phase() > 0 && scope == Scope::none) {
    warp.clock.acquire_relaxed(lanes, completed_);
    warp.cta.noticed.join(completed_);
  } else if (phase() > 0) {
    warp.clock.acquire(lanes, completed_);
  }
  std::erase_if(observers_, [&](const auto& entry) { return entry.second.warp == who.warp; });
  observers_.emplace_back(warp.clock.mark_progress(), who);
}

Stall MBarrier::explain_wait() const {
  Stall stall{message("waits for phase {} of {}", phase(), name()), state()};
  const auto blame = [&](Suspicion suspicion, std::string cause) {
    stall.suspicion = suspicion;
    stall.cause = std::move(cause);
    return stall;
  };
  const int64_t missing = bytes_expected_ - bytes_landed_;
  if (pending_ == 0)
    return blame(Suspicion::certain,
                 message("expect_tx on {} asks for {} bytes {} than its copies bring", name(),
                         std::abs(missing), missing > 0 ? "more" : "fewer"));
  if (pending_ < expected_)
    return blame(Suspicion::likely,
                 message("{} lacks {}: its arrival count is too high, or a party to it has "
                         "left its loop early",
                         name(), count_of(pending_, "arrival")));
  if (phase() == 0)
    return blame(Suspicion::slight,
                 message("nothing has ever arrived on {}: check the initial phases (a producer "
                         "starts its waits at parity 1, a consumer at 0)",
                         name()));
  const bool abandoned = cta.cluster.warp(completer_->warp).has_exited();
  return blame(abandoned ? Suspicion::strong : Suspicion::possible,
               message("{} completed {} and then no more: its signaller and its waiter disagree "
                       "on the trip count, the sequence of tiles, or the phase",
                       name(), count_of(phase(), "phase")));
}

}  // namespace ww::sim
