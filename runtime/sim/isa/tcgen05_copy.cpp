// tcgen05.cp, and tcgen05.commit, which reports on a thread's copies and MMAs.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/matrix_operand.h"
#include "runtime/sim/isa/tcgen05.h"

namespace ww::sim {
namespace {

struct CopyShape {
  int chunks;  // of each row
  // The row that a lane receives, or -1.
  int (*row_of)(int lane);
  int most_lanes_skipped = 0;  // by the address
};

CopyShape decode_shape(Decoder& d) {
  switch (d.expect_one_of({"128x256b", "128x128b", "4x256b", "32x128b", "64x128b"})) {
    case 0: return {2, [](int lane) { return lane; }};
    case 1: return {1, [](int lane) { return lane; }};
    case 2: return {2, [](int lane) { return lane % 32 == 0 ? lane / 32 : -1; }, 31};
    case 3: d.expect("warpx4"); return {1, [](int lane) { return lane % 32; }};
    default:
      if (d.expect_one_of({"warpx2::02_13", "warpx2::01_23"}) == 0)
        return {1, [](int lane) { return lane % 64; }};
      return {1, [](int lane) { return lane / 64 * 32 + lane % 32; }};
  }
}

void copy_within(Warp& warp, int issuer, Cta& cta, const CopyShape& shape,
                 const MatrixDescriptor& from, TmemAddress to, Event end) {
  const Lanes lanes = lane_bit(issuer);
  const int column = to.column;
  const auto row_of = [&](int lane) { return lane < to.lane ? -1 : shape.row_of(lane - to.lane); };
  Cells written = 0;
  for (int lane = 0; lane < TensorMemory::kLanes; ++lane)
    if (row_of(lane) >= 0) written |= Cells{1} << lane;
  use_columns(warp, cta, column, 4 * shape.chunks, written,
              async_access(warp, lanes, Path::tmem_copy, end, Touch::write));

  Footprint read;
  for (int lane = 0; lane < TensorMemory::kLanes; ++lane)
    for (int chunk = 0; chunk < shape.chunks && row_of(lane) >= 0; ++chunk) {
      const uint32_t offset = from.k_major(row_of(lane), kChunk * chunk);
      const Location source = locate(warp, issuer, Space::shared_cluster,
                                     cta.rank << kRankShift | offset, {kChunk, 1, false});
      for (int i = 0; i < 4; ++i)
        std::memcpy(cta.tensor_memory().cell(lane, column + 4 * chunk + i), source.data + 4 * i, 4);
      read.add_chunk(offset);
      warp.counters().shared_bytes_read += kChunk;
    }
  touch_shared(warp, cta, read, async_access(warp, lanes, Path::tmem_copy, end, Touch::read));
  cta.visit(warp, lanes, end);
}

Action copy(Decoder& d) {
  d.require(Feature::tcgen05);
  const int group = d.cta_group();
  const CopyShape shape = decode_shape(d);
  const TmemOperand to(d);
  const Operand from = d.source(kB64);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes)) {
      const auto descriptor =
          MatrixDescriptor::for_tcgen05(warp, lane, warp.registers.get(from, lane));
      const Event end = warp.pipe_of(warp.units.tcgen05, lane).issue(warp.instruction().site);
      const TmemAddress start = to.at(warp, lane);
      if (start.lane > shape.most_lanes_skipped)
        warp.fault(Rule::tmem_lanes, lane_bit(lane),
                   message("a copy of this shape cannot start at lane {}", start.lane));
      for (Cta* cta : ctas_of_group(warp, lane, group))
        copy_within(warp, lane, *cta, shape, descriptor, start, end);
      if (Trace* trace = warp.cluster.trace)
        trace->start(Activity::tmem_store, warp.witness(lane_bit(lane)),
                     warp.cta.tile_in_column(start.column, warp.instruction().site), end);
    }
  };
}

Action commit(Decoder& d) {
  d.require(Feature::tcgen05);
  d.cta_group();
  d.expect("mbarrier::arrive::one");
  d.signals_barrier();
  d.expect("b64");
  // Only the low word counts: Triton passes a bare shared address where a generic one is due.
  d.space();
  const Address address = d.address(Space::shared_cluster);
  const auto multicast =
      d.accept("multicast::cluster") ? std::optional(d.source(kB16)) : std::nullopt;

  return [=](Warp& warp, Lanes lanes) {
    std::vector<std::pair<int, MBarrier*>> arrivals;
    auto& ctas = warp.cluster.ctas;
    for (int lane : Each(lanes)) {
      const Location location = locate_shared(warp, lane, address, kBarrierWord);
      const uint32_t mask =
          multicast ? warp.registers.word(*multicast, lane) & 0xFFFF : 1U << location.cta->rank;
      if (mask >> ctas.size() != 0)
        warp.fault(
            Rule::invalid_operand, lane_bit(lane),
            message("the multicast mask {:#x} does not suit a cluster of {}", mask, ctas.size()));
      for (int rank : Each(mask)) {
        arrivals.emplace_back(
            lane, live_barrier(warp, lane, ctas[rank], static_cast<uint32_t>(location.address)));
        if (arrivals.back().second == nullptr) return;
      }
    }

    for (const auto& [lane, barrier] : arrivals) {
      Pipe& pipe = warp.pipe_of(warp.units.tcgen05, lane);
      const Event done = pipe.flush();
      const auto carried = std::make_shared<Clock>();
      warp.clock.release(lane_bit(lane), *carried);
      carried->learn(done);
      carried->learn(Event{fenced_timeline(done.timeline), done.time});
      barrier->cta.visit(warp, lane_bit(lane), done);
      warp.cluster.later(pipe.busy_until,
                         [barrier = barrier, carried, done, who = warp.witness(lane_bit(lane))] {
                           if (Trace* trace = barrier->cta.cluster.trace) trace->finish(done);
                           barrier->gathered().join(*carried);
                           // A thread's commits arrive in order, so this one precedes that of its
                           // next work.
                           barrier->arrive(who, *carried, 1, Event{done.timeline, done.time + 1});
                         });
    }
  };
}

}  // namespace

void add_tcgen05_copies(InstructionSet& set) {
  set["tcgen05.cp"] = copy;
  set["tcgen05.commit"] = commit;
}

}  // namespace ww::sim
