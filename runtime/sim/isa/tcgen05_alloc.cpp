// Allocating and freeing tensor memory.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/tcgen05.h"

namespace ww::sim {
namespace {

int column_count(const Warp& warp, Operand operand) {
  const uint64_t columns = warp.uniform(operand, kAllLanes, "the column count");
  if (columns < 32 || columns > TensorMemory::kColumns || !std::has_single_bit(columns))
    warp.fault(Rule::tmem_allocation, kAllLanes,
               message("tensor memory comes in 32, 64, 128, 256 or 512 columns, not {}", columns));
  return static_cast<int>(columns);
}

// A pair allocates and frees together. Either CTA may or may not wait for the other.
void meet_peer(Warp& warp) {
  const Cta& peer = peer_of(warp, kAllLanes);
  const int count = ++warp.cta.pair_allocations;
  if (warp.cluster.random.one_in(2)) return;
  warp.resume_when(
      kAllLanes, {[&peer, count] { return peer.pair_allocations >= count; },
                  [name = warp.instruction().name] {
                    return Stall{message("waits at {} for its peer", name), "",
                                 message("one warp of each CTA of the pair must execute {}", name),
                                 Suspicion::likely};
                  }});
}

Action allocate(Decoder& d) {
  d.symbols.program.allocates_tensor_memory = true;
  expect_tcgen05_collective(d);
  const bool paired = d.cta_group() == 2;
  d.expect("b32");
  const Address address = d.address(d.space());
  const Operand count = d.source(kB32);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    if (paired && warp.checking() && !peer_of(warp, lanes).is_known_to_run(*warp.clock.of(0)))
      warp.report(Rule::tmem_peer_start, lanes,
                  "a pair allocates tensor memory before the peer CTA is known to have started",
                  "put a cluster barrier before tcgen05.alloc; a relaxed one is enough");
    TensorMemory& memory = warp.cta.tensor_memory();
    const int columns = column_count(warp, count);
    const auto first = memory.find_room(columns);
    if (!first)
      return warp.retry_when(
          {[&memory, columns] { return memory.find_room(columns).has_value(); },
           [&memory, columns] {
             return Stall{
                 message("waits for {} columns of tensor memory", columns),
                 message("{} of 512 columns are allocated", memory.allocated_columns()),
                 "only one warp of the CTA allocates, and all allocations must fit 512 columns",
                 Suspicion::certain};
           }});
    memory.allocate(warp, *first, columns);

    const Location location = locate_shared(warp, 0, address, {4, 4, true});
    std::memcpy(location.data, &*first, 4);
    warp.clock.synchronize(lanes);
    touch(warp, location, 4, thread_access(warp, lanes, Touch::write));
    if (paired) meet_peer(warp);
  };
}

Action deallocate(Decoder& d) {
  expect_tcgen05_collective(d);
  const bool paired = d.cta_group() == 2;
  d.expect("b32");
  const Operand address = d.source(kB32);
  const Operand count = d.source(kB32);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    TensorMemory& memory = warp.cta.tensor_memory();
    const int columns = column_count(warp, count);
    const int first = TmemAddress(warp.uniform(address, lanes, "the address")).column;
    if (!memory.free(warp, first, columns)) return;

    const Footprint footprint = columns_of(first, columns, cell_range(0, TensorMemory::kLanes));
    warp.clock.synchronize(lanes);
    touch_tensor_memory(warp, warp.cta, footprint,
                        async_access(warp, lanes, Path::tmem_free, {}, Touch::write));
    for (const auto& piece : footprint.pieces()) memory.shadow.forget(piece);
    if (paired) meet_peer(warp);
  };
}

Action relinquish(Decoder& d) {
  expect_tcgen05_collective(d);
  d.cta_group();
  return [](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    warp.cta.tensor_memory().relinquish();
  };
}

}  // namespace

void add_tcgen05_allocation(InstructionSet& set) {
  set["tcgen05.alloc"] = allocate;
  set["tcgen05.dealloc"] = deallocate;
  set["tcgen05.relinquish_alloc_permit"] = relinquish;
}

}  // namespace ww::sim
