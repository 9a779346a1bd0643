#include "runtime/sim/machine/mbarrier.h"

#include <algorithm>

#include "runtime/sim/machine/memory_access.h"

namespace ww::sim {

MBarrier::MBarrier(Cta& cta, uint32_t offset)
    : cta(cta),
      offset(offset),
      completions_{cta.cluster.new_timelines(1)},
      copies_started_{cta.cluster.new_timelines(1)} {}

std::string MBarrier::name() const { return cta.name_of(offset, naming_site_); }

std::string MBarrier::state() const {
  std::string text = message("{} is in phase {}, with {} of {}", name(), phase(),
                             expected_ - pending_, count_of(expected_, "arrival"));
  if (bytes_expected_ != 0 || bytes_landed_ != 0)
    text += message(" and {} of {} expected bytes", bytes_landed_, bytes_expected_);
  return text;
}

void MBarrier::initialize(const Access& initializer, int64_t count) {
  initializer_ = initializer;
  naming_site_ = initializer.who.site;
  expected_ = pending_ = count;
  bytes_expected_ = bytes_landed_ = 0;
  completions_at_init_ = completions_.time;
  completer_.reset();
  observers_.clear();
  arrivers_ = {};
  sequels_ = {};
  latest_waits_.clear();
  has_remote_arrivals_ = has_remote_releases_ = false;
  cta.cluster.note_progress();
}

void MBarrier::check_initialized(const Warp& warp, int lane) const {
  if (!warp.checking()) return;
  const Witness user = warp.witness(lane_bit(lane));
  const Access& init = *initializer_;
  Lanes known = warp.clock.of(lane)->lanes_at(init.actor, init.time, Domain::barrier_init);
  if (user.warp == init.who.warp) known |= user.lanes;
  if ((known & init.who.lanes) != 0) return;
  warp.report({Rule::barrier_uninitialized,
               message("{} may be used before it is initialised", name()),
               {{user, "uses it"}, {init.who, "initialises it"}},
               {},
               initialization_fix(warp)});
}

const char* MBarrier::initialization_fix(const Warp& user) const {
  return &user.cta == &cta
             ? "initialise it outside any role's branch, then synchronise the CTA"
             : "initialise it, and follow that with fence.mbarrier_init and a cluster "
               "barrier, before any peer uses it";
}

std::string MBarrier::overrun_fix(const Witness& who, Signal signal) const {
  if (signal == Signal::copy)
    return "expect_tx counts too few bytes, or the copy is issued without a wait for its stage to "
           "be released";
  const auto is_same = [&](const Witness& earlier) {
    return earlier.warp == who.warp && (earlier.lanes & who.lanes) != 0 &&
           (earlier.site == who.site || signal == Signal::expectation);
  };
  if (std::ranges::any_of(arrivers_[0], is_same) || std::ranges::any_of(arrivers_[1], is_same))
    return message(
        "{} comes round to {} again without waiting for the other side: wait first on the barrier "
        "that says the stage is free, or full",
        cta.cluster.name_of(who), name());
  return message(
      "{} gets more than its {} in each phase: if all are meant, that count is too low; if not, "
      "let one elected thread commit or arrive, not its whole warp",
      name(), count_of(expected_, "arrival"));
}

bool MBarrier::knows_phase_before_last(const Horizon& known) const {
  const auto& [events, has_all] = sequels_[2];
  return known.knows({completions_.timeline, completions_.time - 1}) ||
         (has_all && std::ranges::all_of(events, [&](Event each) { return known.knows(each); }));
}

void MBarrier::count_towards_phase(const Witness& who, const Horizon& known, Signal signal) {
  cta.cluster.note_progress();
  if (!cta.cluster.checking() || !completer_ || known.knows(completions_)) return;
  constexpr std::array kActions{"arrives", "expects bytes", "lands a copy's bytes"};
  cta.cluster.report(
      {Rule::barrier_overrun,
       message("{} is signalled in phase {}, but nothing orders that after the end of phase {}",
               name(), phase(), phase() - 1),
       {{who, kActions.at(static_cast<size_t>(signal))},
        {*completer_, message("completed phase {}", phase() - 1)}},
       {state()},
       overrun_fix(who, signal)});
}

void MBarrier::note_arrival(const Witness& who) {
  if (Trace* trace = cta.cluster.trace) trace->note(Activity::signal, who, name());
  if (!cta.cluster.checking()) return;
  std::vector<Witness>& arrivers = arrivers_[0];
  const auto alike = std::ranges::find_if(arrivers, [&](const Witness& other) {
    return other.warp == who.warp && other.site == who.site;
  });
  if (alike == arrivers.end())
    arrivers.push_back(who);
  else
    alike->lanes |= who.lanes;
}

void MBarrier::arrive(const Witness& who, const Horizon& known, int64_t count,
                      std::optional<Event> sequel) {
  if (!is_live()) return;  // invalidated while this arrival was on its way
  count_towards_phase(who, known, Signal::arrival);
  if (count > pending_)
    cta.cluster.report({Rule::barrier_overrun,
                        message("{} gets more arrivals than it expects", name()),
                        {{who, "arrives"}},
                        {state()},
                        overrun_fix(who, Signal::arrival)});
  note_arrival(who);
  auto& [events, has_all] = sequels_[0];
  has_all &= sequel.has_value();
  if (sequel && !events.empty() && events.back().timeline == sequel->timeline)
    events.back() = *sequel;
  else if (sequel)
    events.push_back(*sequel);
  pending_ -= std::min(count, pending_);
  complete_if_due(who);
}

void MBarrier::expect_bytes(const Witness& who, const Horizon& known, int64_t bytes) {
  count_towards_phase(who, known, Signal::expectation);
  bytes_expected_ += bytes;
  complete_if_due(who);
}

void MBarrier::expect_arrivals(int64_t for_this_phase, int64_t for_later_phases) {
  pending_ += for_this_phase;
  expected_ += for_later_phases;
}

Event MBarrier::start_copy(Warp& warp, int lane, int64_t bytes) {
  if (!landings_) landings_ = cta.cluster.new_strand();
  ++copies_started_.time;
  bytes_in_flight_ += bytes;
  last_copier_ = warp.witness(lane_bit(lane));
  cta.cluster.later(copies_busy_until_, [this, bytes, copy = copies_started_, who = last_copier_,
                                         known = warp.clock.of(lane)] {
    copies_landed_ = copy.time;
    bytes_in_flight_ -= bytes;
    if (Trace* trace = cta.cluster.trace) trace->finish(copy);
    if (!is_live()) return;
    count_towards_phase(who, *known, Signal::copy);
    gathered_.join_timelines(*known);
    gathered_.learn(copy);
    gathered_.learn(*landings_, kAllLanes, copy.time);
    bytes_landed_ += bytes;
    complete_if_due(who);
  });
  cta.visit(warp, lane_bit(lane), copies_started_);
  return copies_started_;
}

Access MBarrier::landing(const Warp& warp, int lane, Path path, Event end) const {
  Access access = async_access(warp, lane_bit(lane), path, end, Touch::write);
  access.landing = std::min<Strand>(landings_.value_or(kNoLanding), kNoLanding);
  return access;
}

void MBarrier::complete_if_due(const Witness& who) {
  if (pending_ != 0 || bytes_expected_ != bytes_landed_) return;
  if (copies_landed_ != copies_started_.time)
    cta.cluster.report(
        {Rule::barrier_bytes,
         message("{} completes a phase while a copy to it is still in flight", name()),
         {{last_copier_, "started the copy"}, {who, "completes the phase"}},
         {state()},
         message(
             "expect_tx must count the bytes of every copy of the phase, and those so far bring {}",
             bytes_landed_ + bytes_in_flight_)});
  for (const auto& [wait, observer] : observers_)
    if (!gathered_.knows(wait))
      cta.cluster.report(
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
  sequels_[0].has_all &= bytes_expected_ == 0;
  std::ranges::rotate(sequels_, sequels_.begin() + 2);
  sequels_[0].events.clear();
  sequels_[0].has_all = true;
  std::swap(arrivers_[0], arrivers_[1]);
  arrivers_[0].clear();
  pending_ = expected_;
  bytes_expected_ = bytes_landed_ = 0;
}

void MBarrier::observe(Warp& warp, Lanes lanes, Scope scope) {
  if (!warp.checking()) return;
  const Witness who = warp.witness(lanes);
  const auto [latest, is_first] = latest_waits_.try_emplace(who.warp, who, phase());
  const auto [before, seen] = std::exchange(latest->second, {who, phase()});
  warp.stale_wait.reset();
  if (!is_first && seen == phase() && before.site == who.site) {
    latest->second.first.lanes |= before.lanes;  // lanes that have parted pass it in turn
    if ((before.lanes & lanes) != 0)
      warp.stale_wait = {who, message("passed its wait on {} twice in one phase", name())};
  }

  if (phase() >= 2 && !knows_phase_before_last(*warp.clock.of(first_lane(lanes))))
    warp.report({Rule::barrier_early_wait,
                 message("a wait for phase {} of {} could also have passed before phase {} ended",
                         phase() - 1, name(), phase() - 2),
                 {{who, "waits for it"}},
                 {state()},
                 "a parity cannot tell phases two apart: wait for every phase in turn, and flip "
                 "the parity each time the ring wraps"});
  if (has_remote_releases_ && scope == Scope::cta)
    warp.report(Rule::cluster_scope, lanes,
                message("{} gets arrivals from another CTA, but is waited on at CTA scope", name()),
                "wait with .acquire.cluster");

  if (phase() > 0 && scope == Scope::none)
    warp.clock.acquire_relaxed(lanes, has_remote_arrivals_ ? Scope::cluster : Scope::cta,
                               completed_);
  else if (phase() > 0)
    warp.clock.acquire(lanes, completed_);
  std::erase_if(observers_, [&](const auto& entry) { return entry.second.warp == who.warp; });
  observers_.emplace_back(warp.clock.mark_progress(), who);
}

Stall MBarrier::explain_wait(const Warp& waiter) const {
  const Witness who = waiter.witness(kAllLanes);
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
  const auto latest = latest_waits_.find(who.warp);
  const bool has_passed_before = latest != latest_waits_.end();
  if (has_passed_before && latest->second.second + 1 == phase())
    return blame(Suspicion::strong, message("{} kept its parity, and so missed phase {} of {}: "
                                            "flip the phase each time the ring wraps",
                                            cta.cluster.name_of(who), phase() - 1, name()));
  if (pending_ < expected_)
    return blame(Suspicion::likely,
                 message("{} lacks {}: its arrival count is too high, or a party to it has "
                         "left its loop early",
                         name(), count_of(pending_, "arrival")));
  // A ring's producer may stop in its first lap, before it reaches this stage.
  const MBarrier& before = cta.mbarrier(offset - 8);
  const bool follows_in_ring =
      before.completer_ &&
      cta.tile_at(before.offset, before.naming_site_) == cta.tile_at(offset, naming_site_);
  const auto& signaller = phase() == 0 && follows_in_ring ? before.completer_ : completer_;
  if (signaller && !cta.cluster.warp_of(*signaller).may_still_signal())
    return blame(Suspicion::strong,
                 message("{} has finished, after {} of {}, but {} waits for more: the two disagree "
                         "on the trip count or on the sequence of tiles",
                         cta.cluster.name_of(*signaller), count_of(phase(), "phase"), name(),
                         cta.cluster.name_of(who)));
  // A producer that has filled this stage once began at the right parity.
  if (phase() == 0 && has_passed_before)
    return blame(Suspicion::slight,
                 message("{} is only held up by its consumer: follow each wait to the role that "
                         "should arrive, until they make a circle, and there check the initial "
                         "phases, and that no role fills or drains once too often",
                         cta.cluster.name_of(who)));
  if (phase() == 0)
    return blame(Suspicion::slight,
                 message("nothing has ever arrived on {}: check the initial phases (a producer "
                         "starts its waits at parity 1, a consumer at 0)",
                         name()));
  return blame(Suspicion::possible,
               message("{} completed {} and then no more: its signaller and its waiter disagree "
                       "on the trip count, the sequence of tiles, or the phase",
                       name(), count_of(phase(), "phase")));
}

}  // namespace ww::sim
