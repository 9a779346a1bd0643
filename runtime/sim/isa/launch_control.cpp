// Cluster launch control: a running cluster takes over one that has not started.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

// The opaque reply: the first CTA's index, then whether there is one.
using Reply = std::array<uint32_t, 4>;

Action try_cancel(Decoder& d) {
  d.require(Feature::launch_control);
  d.symbols.program.cancels_clusters = true;
  d.expect_all({"async", "mbarrier::complete_tx::bytes", "b128"});
  d.signals_barrier();
  d.symbols.program.writes_by_async_proxy = true;
  const bool multicast = d.accept("multicast::cluster::all");
  const Space space = d.space();
  const Address address = d.address(space);
  const Address barrier_address = d.address(space);

  return [=](Warp& warp, Lanes lanes) {
    if (!warp.take_turn()) return;
    const int lane = first_lane(lanes);
    if (!std::has_single_bit(lanes))
      warp.fault(Rule::launch_control, lanes, "several lanes ask to cancel a cluster at once",
                 "let one thread ask");
    const auto offset =
        static_cast<uint32_t>(locate_shared(warp, lane, barrier_address, kBarrierWord).address);
    std::vector<MBarrier*> barriers;
    for (Cta& cta : warp.cluster.ctas)
      if (multicast || &cta == &warp.cta)
        if (barriers.emplace_back(live_barrier(warp, lane, cta, offset)) == nullptr) return;
    if (warp.cta.cancel_failed)
      warp.report(Rule::launch_control, lanes,
                  "a CTA asks to cancel a cluster after seeing such a request fail",
                  "leave the tile loop at the first failure");

    // After a failure the index is undefined, and is set so that using it goes wrong.
    Reply reply{~0U, ~0U, ~0U, 0};
    Grid& grid = warp.cluster.grid;
    if (const auto taken = warp.cluster.cancel_another()) {
      const ptx::Extent index = grid.cta_index(*taken, 0);
      reply = {index[0], index[1], index[2], 1};
    }
    const uint64_t slot =
        locate_shared(warp, lane, address, {sizeof(reply), sizeof(reply), true}).address;
    for (MBarrier* barrier : barriers) {
      const Location location{&barrier->cta.shared[slot], slot, &barrier->cta};
      std::memcpy(location.data, reply.data(), sizeof(reply));
      const Event end = barrier->start_copy(warp, lane, sizeof(reply));
      touch(warp, location, sizeof(reply), barrier->landing(warp, lane, Path::launch_reply, end));
    }
  };
}

Reply reply_in(const Warp& warp, Operand operand, int lane) {
  return std::bit_cast<Reply>(std::array{warp.registers.get(operand, lane),
                                         warp.registers.get(operand.upper_half(), lane)});
}

Action is_canceled(Decoder& d) {
  d.expect_all({"pred", "b128"});
  const Operand result = d.result(kPred);
  const Operand reply = d.source(kB128);
  return [=](Warp& warp, Lanes lanes) {
    Lanes succeeded = 0;
    for (int lane : Each(lanes))
      if (reply_in(warp, reply, lane)[3] == 1) succeeded |= lane_bit(lane);
    warp.registers.assign(result, succeeded, lanes);
    warp.cta.cancel_failed |= succeeded != lanes;
  };
}

Action query(Decoder& d) {
  if (d.accept("is_canceled")) return is_canceled(d);
  const bool whole = d.accept("get_first_ctaid");
  if (whole) d.expect("v4");
  const int first =
      whole ? 0
            : d.expect_one_of({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  d.expect_all({"b32", "b128"});
  const auto results = d.results(kB32, whole ? 4 : 1);
  const Operand reply = d.source(kB128);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes))
      for (size_t i = 0; i < results.size(); ++i)
        warp.registers.set(results[i], lane, reply_in(warp, reply, lane)[first + i]);
  };
}

}  // namespace

void add_launch_control(InstructionSet& set) {
  set["clusterlaunchcontrol.try_cancel"] = try_cancel;
  set["clusterlaunchcontrol.query_cancel"] = query;
}

}  // namespace ww::sim
