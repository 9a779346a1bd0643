#include "runtime/sim/machine/thread_barriers.h"

#include <algorithm>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {

NamedBarrier::NamedBarrier(Cta& cta, int id)
    : cta_(cta), id_(id), completions_{cta.cluster.new_timelines(1)} {}

int NamedBarrier::warps_needed() const {
  const int asked = arrivals_.front().second.warps;
  return asked != 0 ? asked : cta_.live_warps();
}

void NamedBarrier::check_arrival(const Warp& warp, const Arrival& arrival) const {
  if (!warp.checking()) return;
  const auto warps_of = [&](const Arrival& one) {
    return one.warps != 0 ? one.warps : cta_.cluster.grid.warps_per_cta;
  };
  std::string problem;
  if (!arrivals_.empty() && warps_of(arrivals_.front().second) != warps_of(arrival))
    problem = message("for {} threads and for {}", warps_of(arrivals_.front().second) * kWarpSize,
                      warps_of(arrival) * kWarpSize);
  else if (!warp.clock.of(first_lane(arrival.lanes))->knows(completions_))
    problem = "by warps that nothing puts in order";
  if (problem.empty()) return;
  warp.report({Rule::named_barrier_clash,
               message("named barrier {} has two uses at once, {}", id_, problem),
               {{warp.witness(arrival.lanes), "arrives"}, {last_arriver_, "arrived before"}},
               {},
               "give each group of warps a barrier number of its own; a CTA-wide sync uses 0"});
}

void NamedBarrier::arrive(Warp& warp, Arrival arrival) {
  check_arrival(warp, arrival);
  // Lanes that have exited are as good as arrived.
  warp.clock.release(kAllLanes, gathered_);
  const Witness who = warp.witness(arrival.lanes);
  if (arrival.warps == 0 && !arrivals_.empty() && who.site != last_arriver_.site && !crossed_)
    crossed_ = {last_arriver_, who};
  last_arriver_ = who;
  visitors_[who.site] |= 1U << warp.index;
  if (Trace* trace = cta_.cluster.trace) {
    std::string name = arrival.warps == 0 ? "CTA sync" : message("barrier {}", id_);
    if (arrival.waits)
      trace->wait(who, std::move(name));
    else
      trace->note(Activity::signal, who, std::move(name));
  }
  if (arrival.waits)
    warp.resume_when(
        arrival.lanes,
        {[this, generation = completions_.time] { return completions_.time != generation; },
         [this, &instruction = warp.instruction()] { return explain_wait(instruction); }});
  arrivals_.emplace_back(&warp, std::move(arrival));
  if (std::ssize(arrivals_) >= warps_needed()) complete();
}

Stall NamedBarrier::explain_wait(const Instruction& instruction) const {
  Stall stall{message("waits at named barrier {}", id_),
              message("named barrier {} has {} of its {} threads", id_,
                      arrivals_.size() * kWarpSize, warps_needed() * kWarpSize),
              "the barrier's thread count exceeds the threads that reach it", Suspicion::possible};
  if (arrivals_.front().second.warps == 0)
    stall.action = message("waits at a CTA-wide sync, on named barrier {}", id_);
  if (warps_needed() == cta_.live_warps()) {
    stall.cause =
        "every warp must reach a CTA-wide sync, so it cannot stand inside one role's or "
        "one warpgroup's branch";
    // Warps also wait at a sound one for others that are stuck, above all once their work is done.
    const bool is_culprit = instruction.leads_to_signal && some_warp_skips(instruction.site);
    stall.suspicion = is_culprit ? Suspicion::certain : Suspicion::none;
  }
  return stall;
}

bool NamedBarrier::some_warp_skips(Site site) const {
  const uint32_t visitors = visitors_.at(site);
  return std::ranges::any_of(cta_.warps, [&](const Warp& warp) {
    return (visitors >> warp.index & 1) == 0 && warp.can_avoid(site);
  });
}

void NamedBarrier::on_exit() {
  if (!arrivals_.empty() && std::ssize(arrivals_) >= warps_needed()) complete();
}

void NamedBarrier::complete() {
  if (arrivals_.front().second.warps == 0 && cta_.first_to_exit())
    cta_.cluster.reports.add(
        {Rule::barrier_skipped,
         "a CTA-wide sync completes only because the warps that skip it have exited",
         {{last_arriver_, "waits at it"}, {*cta_.first_to_exit(), "exits"}},
         {},
         "move the sync out of the branch, or use a named barrier with a thread count"});

  if (!cta_.crossed_syncs) cta_.crossed_syncs = crossed_;

  int yes = 0;
  int all = 0;
  for (const auto& [warp, arrival] : arrivals_) {
    yes += std::popcount(arrival.votes);
    all += std::popcount(arrival.lanes);
  }
  ++completions_.time;
  gathered_.learn(completions_);
  const auto known = std::make_shared<Clock>(std::exchange(gathered_, {}));
  const auto waits = [](const auto& entry) { return entry.second.waits; };
  if (std::ranges::count_if(arrivals_, waits) == cta_.live_warps()) cta_.note_known_to_all(known);
  for (const auto& [warp, arrival] : arrivals_) {
    if (arrival.waits) warp->clock.adopt(known);
    if (Trace* trace = cta_.cluster.trace; trace != nullptr && arrival.waits)
      trace->pass(warp->witness(arrival.lanes));
    if (arrival.tally) arrival.tally(yes, all);
  }
  arrivals_.clear();
}

void ClusterBarrier::arrive(Warp& warp, Lanes lanes, bool releases) {
  auto& arrived_in = arrived_in_[warp.witness(lanes).warp];
  if (arrived_in)
    warp.fault(Rule::invalid_operand, lanes,
               "a warp arrives at the cluster barrier twice without waiting in between");
  arrived_in = generation_;
  if (releases)
    warp.clock.release(kAllLanes, gathered_);
  else
    warp.clock.release_relaxed(kAllLanes, Scope::cluster, gathered_);
  ++arrived_;
  complete_if_due();
}

void ClusterBarrier::wait(Warp& warp, Lanes lanes) {
  auto& arrived_in = arrived_in_[warp.witness(lanes).warp];
  if (!arrived_in)
    warp.fault(Rule::deadlock, lanes, "a warp waits at the cluster barrier without having arrived");
  Trace* trace = warp.cluster.trace;
  if (trace != nullptr) trace->wait(warp.witness(lanes), "cluster sync");
  if (*arrived_in == generation_) {
    warp.retry_when({[this, generation = generation_] { return generation_ != generation; },
                     [this] {
                       return Stall{"waits at the cluster barrier",
                                    message("the cluster barrier has {} of its {}", arrived_,
                                            count_of(live_, "warp")),
                                    "every warp of every CTA must reach a cluster sync"};
                     }});
    return;
  }
  arrived_in.reset();
  if (trace != nullptr) trace->pass(warp.witness(lanes));
  warp.clock.acquire(kAllLanes, completed_);
}

void ClusterBarrier::on_exit(const Warp& warp) {
  --live_;
  if (arrived_in_[warp.witness(0).warp] == generation_) --arrived_;
  complete_if_due();
}

void ClusterBarrier::complete_if_due() {
  if (arrived_ == 0 || arrived_ < live_) return;
  ++generation_;
  arrived_ = 0;
  completed_ = gathered_;
}

}  // namespace ww::sim
