// The mbarrier instructions. The barrier itself, and its rules, are in machine/mbarrier.h.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

// The opaque state that an arrival returns: the phase, and above it the pending count.
constexpr int kPendingShift = 32;

Address barrier_address(Decoder& d) {
  d.expect("b64");
  return d.address(d.space());
}

int64_t checked_count(const Warp& warp, int lane, Operand operand, int64_t least,
                      std::string_view name) {
  const int64_t count = warp.registers.word(operand, lane);
  if (count < least || count > MBarrier::kMaxCount)
    warp.fault(
        Rule::invalid_operand, lane_bit(lane),
        message("a barrier's {} is {}, outside {} to {}", name, count, least, MBarrier::kMaxCount));
  return count;
}

Action initialize(Decoder& d) {
  const Address address = barrier_address(d);
  const Operand count = d.source(kB32);
  return [=](Warp& warp, Lanes lanes) {
    PerLane<uint64_t> addresses{};
    for (int lane : Each(lanes)) addresses[lane] = address.of(warp, lane);
    for_each_distinct(addresses, lanes, [&](uint64_t, Lanes same) {
      const int lane = first_lane(same);
      const Location location = locate_shared(warp, lane, address, kBarrierWord);
      MBarrier& barrier = location.cta->mbarrier(static_cast<uint32_t>(location.address));
      if (barrier.is_live())
        warp.report(Rule::barrier_overwritten, same,
                    message("{} is initialised twice", barrier.name()),
                    "let one thread initialise it, and call mbarrier.inval before doing so again");
      Access access = thread_access(warp, same, Touch::write);
      access.path = Path::barrier;
      touch(warp, location, 8, access);
      barrier.initialize(access, checked_count(warp, lane, count, 1, "arrival count"));
    });
  };
}

Action invalidate(Decoder& d) {
  return [address = barrier_address(d)](Warp& warp, Lanes lanes) {
    const auto barriers = live_barriers(warp, lanes, address);
    if (!barriers) return;
    for_each_distinct(*barriers, lanes, [&](MBarrier* barrier, Lanes same) {
      barrier->invalidate();
      barrier->cta.shared_shadow.forget(
          {barrier->offset / kLineCells, cell_range(barrier->offset % kLineCells, 8)});
      touch(warp, {nullptr, barrier->offset, &barrier->cta}, 8,
            thread_access(warp, lane_bit(first_lane(same)), Touch::write));
    });
  };
}

void note_if_remote(Warp& warp, Lanes lanes, MBarrier& barrier, Scope scope) {
  if (&barrier.cta == &warp.cta) return;
  barrier.cta.visit(warp, lanes, warp.clock.mark_progress());
  if (scope == Scope::cta && warp.checking())
    warp.report(Rule::cluster_scope, lanes,
                message("{} is in another CTA, but is signalled at CTA scope", barrier.name()),
                "give the operation .cluster scope");
}

template <bool Drops>
Action arrive(Decoder& d) {
  const Ordering ordering = d.ordering({.scope = Scope::cta, .releases = true});
  const bool expects = d.accept("expect_tx");
  d.accept("noComplete");
  d.signals_barrier();
  const Operand state = d.result(kB64);
  const Address address = barrier_address(d);
  const Operand amount = d.peek() != nullptr ? d.source(kB32) : d.symbols.constant(1, false);

  return [=](Warp& warp, Lanes lanes) {
    const auto barriers = live_barriers(warp, lanes, address);
    if (!barriers) return;
    for_each_distinct(*barriers, lanes, [&](MBarrier* barrier, Lanes same) {
      note_if_remote(warp, same, *barrier, ordering.scope);
      const bool is_remote = &barrier->cta != &warp.cta;
      if (is_remote) barrier->note_remote_arrival(ordering.releases);
      if (ordering.releases)
        warp.clock.release(same, barrier->gathered());
      else
        warp.clock.release_relaxed(same, is_remote ? Scope::cluster : Scope::cta,
                                   barrier->gathered());

      const Event sequel = warp.clock.mark_progress();
      for (int lane : Each(same)) {
        const Witness who = warp.witness(lane_bit(lane));
        const Clock& known = *warp.clock.of(lane);
        const int64_t count = expects ? 1 : checked_count(warp, lane, amount, 1, "arrival count");
        if (expects)
          barrier->expect_bytes(who, known, checked_count(warp, lane, amount, 0, "byte count"));
        warp.registers.set(state, lane, barrier->pending() << kPendingShift | barrier->phase());
        if (Drops) barrier->expect_arrivals(0, -count);
        barrier->arrive(who, known, count, sequel);
      }
    });
  };
}

// expect_tx, and complete_tx, which expects that many bytes fewer.
template <int Sign>
Action adjust_bytes(Decoder& d) {
  const Scope scope = d.ordering({Scope::cta}).scope;
  d.signals_barrier();
  const Address address = barrier_address(d);
  const Operand bytes = d.source(kB32);
  return [=](Warp& warp, Lanes lanes) {
    const auto barriers = live_barriers(warp, lanes, address);
    if (!barriers) return;
    for (int lane : Each(lanes)) {
      MBarrier& barrier = *(*barriers)[lane];
      note_if_remote(warp, lane_bit(lane), barrier, scope);
      barrier.gathered().join_timelines(*warp.clock.of(lane));
      barrier.expect_bytes(warp.witness(lane_bit(lane)), *warp.clock.of(lane),
                           Sign * checked_count(warp, lane, bytes, 0, "byte count"));
    }
  };
}

// A wait that would fail sleeps instead, until the phase changes or nothing else can run.
Action wait(Decoder& d) {
  const bool by_parity = d.accept("parity");
  const Ordering ordering = d.ordering({.scope = Scope::cta, .acquires = true});
  const Operand result = d.result(kPred);
  const Address address = barrier_address(d);
  const Operand awaited = d.source(by_parity ? kB32 : kB64);
  if (d.peek() != nullptr) d.source(kB32);  // the time limit

  return [=](Warp& warp, Lanes lanes) {
    const auto barriers = live_barriers(warp, lanes, address);
    if (!barriers) return;
    warp.marks.require_defined(warp, awaited, lanes, "the phase of a wait");
    Lanes passed = 0;
    for (int lane : Each(lanes)) {
      const MBarrier& barrier = *(*barriers)[lane];
      if (&barrier.cta != &warp.cta)
        warp.fault(Rule::invalid_operand, lanes,
                   message("{} is waited on from another CTA", barrier.name()));
      const uint32_t difference = barrier.phase() ^ warp.registers.word(awaited, lane);
      if ((by_parity ? difference & 1 : difference) != 0) passed |= lane_bit(lane);
    }

    if (Trace* trace = warp.cluster.trace) {
      trace->wait(warp.witness(lanes), (*barriers)[first_lane(lanes)]->name());
      if (passed == lanes) trace->pass(warp.witness(lanes));
    }

    // Now and then it does fail at once, since kernels have a path for that.
    if (passed != lanes && !warp.timed_out() && !warp.cluster.random.one_in(16)) {
      const MBarrier* barrier = (*barriers)[first_lane(lanes & ~passed)];
      return warp.retry_when(
          {[barrier, phase = barrier->phase()] { return barrier->phase() != phase; },
           [barrier, &warp] { return barrier->explain_wait(warp); }, Wait::Kind::poll});
    }
    warp.registers.assign(result, passed, lanes);
    for_each_distinct(*barriers, passed, [&](MBarrier* barrier, Lanes same) {
      barrier->observe(warp, same, ordering.acquires ? ordering.scope : Scope::none);
    });
  };
}

Action pending_count(Decoder& d) {
  d.expect("b64");
  const Operand result = d.result(kB32);
  const Operand state = d.source(kB64);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes))
      warp.registers.set(result, lane, warp.registers.get(state, lane) >> kPendingShift);
  };
}

}  // namespace

void add_mbarriers(InstructionSet& set) {
  set["mbarrier.init"] = initialize;
  set["mbarrier.inval"] = invalidate;
  set["mbarrier.arrive"] = arrive<false>;
  set["mbarrier.arrive_drop"] = arrive<true>;
  set["mbarrier.expect_tx"] = adjust_bytes<1>;
  set["mbarrier.complete_tx"] = adjust_bytes<-1>;
  set["mbarrier.test_wait"] = set["mbarrier.try_wait"] = wait;
  set["mbarrier.pending_count"] = pending_count;
}

}  // namespace ww::sim
