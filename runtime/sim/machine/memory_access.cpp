#include "runtime/sim/machine/memory_access.h"

#include "runtime/sim/check/conflict.h"

namespace ww::sim {
namespace {

[[noreturn]] void fault_bounds(const Warp& warp, int lane, const Span& span,
                               const std::string& where) {
  warp.fault(Rule::out_of_bounds, lane_bit(lane),
             message("a {} of {} bytes {}", span.written ? "write" : "read", span.bytes, where),
             "check the index, and guard the edge of a ragged tile");
}

[[noreturn]] void fault_alignment(const Warp& warp, int lane, const Span& span,
                                  const Location& location) {
  warp.fault(Rule::misaligned, lane_bit(lane),
             message("{} needs an address aligned to {} bytes, but {} is {} past one",
                     warp.instruction().name, span.alignment, location.name(),
                     location.address % span.alignment),
             "align the buffer and its row pitch, or use a narrower access");
}

Location in_shared(Warp& warp, int lane, Space space, uint32_t address, const Span& span) {
  const uint32_t rank = address >> kRankShift;
  const uint32_t offset = address & kSharedOffsetMask;
  const bool own = rank == static_cast<uint32_t>(warp.cta.rank);
  if (!own && (space == Space::shared || rank >= warp.cluster.ctas.size()))
    fault_bounds(warp, lane, span,
                 message("at shared address {:#x} is outside this {}", address,
                         space == Space::shared ? "CTA" : "cluster"));
  Cta& cta = own ? warp.cta : warp.cluster.ctas[rank];
  if (offset < kSharedBase || offset + span.bytes > cta.shared.size())
    fault_bounds(warp, lane, span,
                 message("at {} is outside the CTA's {} bytes of shared memory",
                         cta.name_of(offset), cta.shared.size() - kSharedBase));
  return {cta.shared.data() + offset, offset, &cta};
}

Location in_local(Warp& warp, int lane, uint32_t address, const Span& span) {
  const uint64_t size = warp.local_memory.size() / kWarpSize;
  if (address + span.bytes > size)
    fault_bounds(warp, lane, span,
                 message("at local+{} is outside the thread's {} bytes of local memory",
                         static_cast<int32_t>(address), size));
  return {warp.local_memory.data() + lane * size + address, address};
}

Location in_global(Warp& warp, int lane, uint64_t address, const Span& span) {
  GlobalMemory::Allocation* allocation = warp.cluster.grid.memory.near(address);
  if (in_window(address, kTwiceConvertedWindow))
    warp.fault(Rule::out_of_bounds, lane_bit(lane),
               "this address comes from a cvta.local of one that was generic already",
               "use the generic address as it is, or convert it with cvta.to.local first");
  if (allocation == nullptr)
    fault_bounds(warp, lane, span, message("at address {:#x} is in no tensor", address));
  if (!allocation->contains(address, span.bytes))
    fault_bounds(
        warp, lane, span,
        message("at {} is out of bounds: it spans {}", allocation->name_of(address),
                count_of(static_cast<int64_t>(allocation->bytes * 8 / allocation->element_bits),
                         "element")));
  if (span.written && !allocation->shadow)
    warp.fault(Rule::out_of_bounds, lane_bit(lane),
               message("{} is written, but is read-only", allocation->name_of(address)),
               "declare the parameter as written");
  return {allocation->host + (address - allocation->address), address, nullptr, allocation};
}

}  // namespace

std::string Location::name() const {
  if (cta != nullptr) return cta->name_of(address);
  return allocation != nullptr ? allocation->name_of(address) : message("local+{}", address);
}

Location locate(Warp& warp, int lane, Space space, uint64_t address, const Span& span) {
  if (space == Space::generic) {
    if (in_window(address, kSharedWindow)) space = Space::shared_cluster;
    if (in_window(address, kLocalWindow)) space = Space::local;
  }
  const auto narrow = static_cast<uint32_t>(address);
  const Location location = space == Space::shared || space == Space::shared_cluster
                                ? in_shared(warp, lane, space, narrow, span)
                            : space == Space::local ? in_local(warp, lane, narrow, span)
                                                    : in_global(warp, lane, address, span);
  if ((address & (span.alignment - 1)) != 0) fault_alignment(warp, lane, span, location);
  return location;
}

Location locate_shared(Warp& warp, int lane, const Address& address, const Span& span) {
  const Location location = locate(warp, lane, address, span);
  if (location.cta == nullptr)
    warp.fault(Rule::invalid_operand, lane_bit(lane),
               message("{} needs an address in shared memory", warp.instruction().name));
  return location;
}

MBarrier* live_barrier(Warp& warp, int lane, Cta& cta, uint32_t offset) {
  MBarrier& barrier = cta.mbarrier(offset);
  if (barrier.is_live()) {
    barrier.check_initialized(warp, lane);
    return &barrier;
  }
  const char* fix = barrier.initialization_fix(warp);
  warp.report(Rule::barrier_uninitialized, lane_bit(lane),
              message("{} is used before it is initialised", barrier.name()), fix);
  warp.retry_when({[&barrier] { return barrier.is_live(); },
                   [&barrier, fix] {
                     return Stall{message("uses {}", barrier.name()),
                                  message("{} was never initialised", barrier.name()), fix,
                                  Suspicion::certain};
                   }});
  return nullptr;
}

std::optional<PerLane<MBarrier*>> live_barriers(Warp& warp, Lanes lanes, const Address& address) {
  PerLane<MBarrier*> barriers{};
  MBarrier* last = nullptr;
  uint64_t last_address = 0;
  for (int lane : Each(lanes)) {
    const uint64_t own = address.of(warp, lane);
    if (last == nullptr || own != last_address) {
      const Location location = locate_shared(warp, lane, address, kBarrierWord);
      last = live_barrier(warp, lane, *location.cta, static_cast<uint32_t>(location.address));
    }
    if (last == nullptr) return std::nullopt;
    barriers[lane] = last;
    last_address = own;
  }
  return barriers;
}

Access thread_access(const Warp& warp, Lanes lanes, Touch touch, Scope scope) {
  return {warp.witness(lanes),  warp.clock.strand(),  warp.clock.now(), Path::thread, scope,
          touch == Touch::read, touch == Touch::write};
}

Access async_access(const Warp& warp, Lanes lanes, Path path, Event end, Touch touch) {
  return {warp.witness(lanes),  end.timeline,         end.time, path, Scope::none,
          touch == Touch::read, touch == Touch::write};
}

void touch_shared(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access,
                  const Clock* clock) {
  if (!warp.checking()) return;
  const Vantage vantage{clock != nullptr ? *clock : *warp.clock.of(first_lane(access.who.lanes))};
  std::optional<Conflict> conflict;
  for (const auto& piece : footprint.pieces())
    cta.shared_shadow.touch(piece, access, vantage, conflict);
  if (conflict) warp.report(explain(*conflict, access, cta.names_of(conflict->address)));
}

void touch_tensor_memory(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access) {
  if (!warp.checking()) return;
  const Vantage vantage{*warp.clock.of(first_lane(access.who.lanes)),
                        access.path == Path::tmem_free ? nullptr : &warp.units.tcgen05_fenced};
  Shadow& shadow = cta.tensor_memory().shadow;
  std::optional<Conflict> conflict;
  for (const auto& piece : footprint.pieces()) shadow.touch(piece, access, vantage, conflict);
  if (!conflict) return;
  const auto column = static_cast<int>(conflict->address / kLineCells);
  warp.report(explain(*conflict, access,
                      {message("lane {}, column {} of {}", conflict->address % kLineCells, column,
                               cta.tile_in_column(column))}));
}

void touch(Warp& warp, const Location& location, uint64_t bytes, const Access& access) {
  if (!warp.checking() || !location.can_race()) return;
  static thread_local Footprint footprint;  // to spare each access an allocation
  footprint.clear();
  footprint.add(location.address, bytes);
  if (location.cta != nullptr) return touch_shared(warp, *location.cta, footprint, access);
  const auto& clock = warp.clock.of(first_lane(access.who.lanes));
  for (const auto& piece : footprint.pieces()) warp.cluster.log_global(piece, access, clock);
}

}  // namespace ww::sim
