// Barriers among the threads of a warp, a CTA or a cluster.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

NamedBarrier::Tally tally_into(Warp& warp, Lanes lanes, Operand result, int reduction) {
  return [&warp, lanes, result, reduction](int yes, int all) {
    if (reduction == 0) return warp.registers.fill(result, yes, lanes);
    const bool holds = reduction == 1 ? yes == all : yes > 0;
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
  const int reduction = form == reduce ? d.expect_one_of({"popc", "and", "or"}) : 0;
  if (form == reduce) d.expect(reduction == 0 ? "u32" : "pred");
  const Operand result = form == reduce ? d.result(reduction == 0 ? kB32 : kPred) : Operand{};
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
      arrival.votes = warp.registers.test(vote) & lanes;
      arrival.tally = tally_into(warp, lanes, result, reduction);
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
