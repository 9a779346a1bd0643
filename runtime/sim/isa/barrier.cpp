// Barriers among the threads of a warp, a CTA or a cluster.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

enum class Poll : uint8_t { count, all, any };

NamedBarrier::Tally tally_into(Warp& warp, Lanes lanes, Operand result, Poll poll) {
  return [&warp, lanes, result, poll](int yes, int all) {
    if (poll == Poll::count) return warp.registers.fill(result, yes, lanes);
    const bool holds = poll == Poll::all ? yes == all : yes > 0;
    warp.registers.assign(result, holds ? lanes : 0, lanes);
  };
}

// `bar` is always .aligned.
template <bool Aligned>
Action named_barrier(Decoder& d) {
  enum Form : uint8_t { sync, arrive, reduce };
  d.accept("cta");
  const int form = d.expect_one_of({"sync", "arrive", "red"});
  d.converge_warp(d.accept("aligned") || Aligned || form == reduce ? Meeting::same_address
                                                                   : Meeting::named_barrier);
  Poll poll = Poll::count;
  Operand result;
  if (form == reduce) {
    poll = static_cast<Poll>(d.expect_one_of({"popc", "and", "or"}));
    d.expect(poll == Poll::count ? "u32" : "pred");
    result = d.result(poll == Poll::count ? kB32 : kPred);
  }
  const Operand id = d.source(kB32);
  const bool counted = d.operands_left() > (form == reduce ? 1 : 0);
  const Operand threads = counted ? d.source(kB32) : Operand{};
  const Operand vote = form == reduce ? d.source(kPred) : Operand{};

  return [=](Warp& warp, Lanes lanes) {
    // Lanes that met from another address have not loaded this instruction's registers.
    const Lanes here = warp.lanes_here() & lanes;
    const uint64_t number = warp.uniform(id, here, "the barrier");
    const uint64_t count = counted ? warp.uniform(threads, here, "the thread count") : 0;
    if (number >= NamedBarrier::kCount || count % kWarpSize != 0 || (counted && count == 0))
      warp.fault(Rule::invalid_operand, lanes,
                 message("barrier {} is asked to wait for {} threads", number, count),
                 "a barrier's number is 0 to 15, and its thread count a positive multiple of 32");
    NamedBarrier::Arrival arrival{lanes, static_cast<int>(count / kWarpSize), form != arrive};
    if (form == reduce) {
      warp.marks.require_defined(warp, vote, here, "voted with");
      arrival.votes = warp.registers.test(vote) & lanes;
      arrival.tally = tally_into(warp, lanes, result, poll);
    }
    warp.cta.named_barrier(static_cast<int>(number)).arrive(warp, std::move(arrival));
  };
}

Action warp_sync(Decoder& d) {
  const Operand members = d.converge_members(Meeting::warp_sync);
  return [=](Warp& warp, Lanes lanes) {
    if (members.constant || lanes != warp.lanes_here()) return warp.clock.synchronize(lanes);
    for_each_distinct(warp.registers.read<uint32_t>(members), lanes,
                      [&](Lanes, Lanes team) { warp.clock.synchronize(team); });
  };
}

Action cluster_arrive(Decoder& d) {
  const bool releases = d.ordering({.releases = true}).releases;
  d.converge_warp(d.accept("aligned") ? Meeting::same_address : Meeting::cluster_barrier);
  return [=](Warp& warp, Lanes lanes) { warp.cluster.barrier.arrive(warp, lanes, releases); };
}

Action cluster_wait(Decoder& d) {
  d.accept("acquire");
  d.accept("aligned");
  d.converge_warp();
  return [](Warp& warp, Lanes lanes) { warp.cluster.barrier.wait(warp, lanes); };
}

}  // namespace

void add_barriers(InstructionSet& set) {
  set["bar"] = named_barrier<true>;
  set["barrier"] = named_barrier<false>;
  set["bar.warp.sync"] = warp_sync;
  set["barrier.cluster.arrive"] = cluster_arrive;
  set["barrier.cluster.wait"] = cluster_wait;
}

}  // namespace ww::sim
