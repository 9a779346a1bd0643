#include "runtime/sim/machine/blame.h"

#include <algorithm>
#include <ranges>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {
namespace {

// A wait that keeps its parity passes at once, and the harm shows in whatever follows.
void blame_stale_wait(const Cluster& cluster, Report& report) {
  for (const Mention& party : report.mentions) {
    const auto& stale = cluster.warp_of(party.witness).stale_wait;
    if (!stale) continue;
    report.fix =
        "a wait kept its parity, and so waited for nothing: flip the phase each time the ring "
        "wraps";
    report.mentions.push_back(*stale);
    return;
  }
}

void blame_crossed_syncs(const Cluster& cluster, Report& report) {
  for (const Cta& cta : cluster.ctas) {
    if (!cta.crossed_syncs) continue;
    const auto& [one, other] = *cta.crossed_syncs;
    report.mentions.push_back({one, "earlier passed a CTA-wide sync"});
    report.mentions.push_back({other, "let it pass, from another sync"});
    report.fix =
        "two different CTA-wide syncs were taken for one, so one of them stands in a branch that "
        "some warps skip: move it out. If that is meant: " +
        report.fix;
    return;
  }
}

// It shows first as a read of the word that was to hold the allocation's address.
void blame_missing_allocation(const Program& program, Report& report) {
  if (!program.uses_tensor_memory || program.allocates_tensor_memory) return;
  report.rule = Rule::tmem_allocation;
  report.notes.push_back(
      std::exchange(report.message, "the kernel uses tensor memory, but never allocates any"));
  report.fix =
      "call the TMEMPool's commit(), or tcgen05.alloc in one warp, and then synchronise the CTA";
}

}  // namespace

Report explain_deadlock(const Cluster& cluster) {
  const Grid& grid = cluster.grid;
  std::multimap<Suspicion, std::pair<Witness, Stall>, std::greater<>> stalls;  // most suspect first
  std::vector<Mention> exits;
  for (const Cta& cta : cluster.ctas)
    for (const Warp& warp : cta.warps) {
      // Such a warp only pads a warpgroup, and is of no interest once it has run to the end.
      const bool pads = !grid.artifact.names.roles.empty() && grid.role_of(warp.index).empty();
      for (const auto& entry : warp.stalls())
        if (!pads || entry.second.suspicion != Suspicion::none)
          stalls.emplace(entry.second.suspicion, entry);
      if (warp.has_exited() && !pads) exits.push_back({warp.witness(kAllLanes), "has exited"});
    }

  Report report{Rule::deadlock, "deadlock: no warp can go on, and nothing is in flight"};
  for (const auto& [witness, stall] : std::views::values(stalls)) {
    if (report.mentions.empty()) report.fix = stall.cause;
    report.mentions.push_back({witness, stall.action});
    if (!stall.state.empty() && std::ranges::count(report.notes, stall.state) == 0)
      report.notes.push_back(stall.state);
  }
  if (report.mentions.empty())
    report.mentions.push_back({cluster.ctas.front().warps.front().witness(kAllLanes)});
  report.mentions.insert(report.mentions.end(), exits.begin(), exits.end());
  if (stalls.empty() || stalls.begin()->first != Suspicion::certain) {
    blame_stale_wait(cluster, report);
    blame_crossed_syncs(cluster, report);
  }
  return report;
}

void blame_earlier_mistake(const Cluster& cluster, Report& report) {
  switch (report.rule) {
    case Rule::data_race:
    case Rule::barrier_overrun:
    case Rule::barrier_late_wait:
    case Rule::barrier_early_wait: blame_stale_wait(cluster, report); break;
    case Rule::unwritten_memory:
    case Rule::out_of_bounds: blame_missing_allocation(cluster.grid.program, report); break;
    default: break;
  }
}

}  // namespace ww::sim
