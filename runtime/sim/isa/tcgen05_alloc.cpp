// Allocating and freeing tensor memory.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/tcgen05.h"

namespace ww::sim {
namespace {

// The size of an allocation.
struct ColumnCount {
  Operand operand;
  bool exclusive;
  uint64_t most;

  explicit ColumnCount(Decoder& d)
      : operand(d.source(kB32)),
        exclusive(d.accept("exclusive")),
        most(Chip(d).tensor_memory_columns) {}

  [[nodiscard]] int of(const Warp& warp) const {
    const uint64_t columns = warp.uniform(operand, kAllLanes, "the column count");
    if (columns >= 32 && columns <= most &&
        (exclusive ? columns % 32 == 0 : std::has_single_bit(columns)))
      return static_cast<int>(columns);
    warp.fault(
        Rule::tmem_allocation, kAllLanes,
        exclusive
            ? message("an exclusive allocation is a multiple of 32 columns up to {}, not {}", most,
                      columns)
            : message("tensor memory comes in 32, 64, 128, 256 or 512 columns, not {}", columns));
  }
};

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
  const ColumnCount count(d);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    if (paired && warp.checking() && !peer_of(warp, lanes).is_known_to_run(*warp.clock.of(0)))
      warp.report(Rule::tmem_peer_start, lanes,
                  "a pair allocates tensor memory before the peer CTA is known to have started",
                  "put a cluster barrier before tcgen05.alloc; a relaxed one is enough");
    TensorMemory& memory = warp.cta.tensor_memory();
    const int columns = count.of(warp);
    const bool exclusive = count.exclusive;
    const auto first = memory.find_room(columns, exclusive);
    if (!first)
      return warp.retry_when(
          {[&memory, columns, exclusive] {
             return memory.find_room(columns, exclusive).has_value();
           },
           [&memory, columns] {
             return Stall{
                 message("waits for {} columns of tensor memory", columns),
                 message("{} of 512 columns are allocated", memory.allocated_columns()),
                 "only one warp of the CTA allocates, and all allocations must fit 512 columns",
                 Suspicion::certain};
           }});
    memory.allocate(warp, *first, columns, exclusive);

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
  const ColumnCount count(d);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    TensorMemory& memory = warp.cta.tensor_memory();
    const int columns = count.of(warp);
    const int first = TmemAddress(warp.uniform(address, lanes, "the address")).column;
    if (!memory.free(warp, first, columns, count.exclusive)) return;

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
