#include "runtime/sim/machine/memory_access.h"

#include <algorithm>
#include <cstring>

#include "runtime/sim/check/conflict.h"

namespace ww::sim {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr int kBanks = 32;
constexpr uint32_t kBankBytes = 4;

[[noreturn]] void fault_bounds(const Warp& warp, int lane, const Span& span,
                               const std::string& where) {
  warp.fault(Rule::out_of_bounds, lane_bit(lane),
             message("a {} of {} bytes {}", span.written ? "write" : "read", span.bytes, where),
             "check the index, and guard the edge of a ragged tile");
}

[[noreturn]] void fault_alignment(const Warp& warp, int lane, const Span& span,
                                  const Location& location) {
  std::string place = message("local+{}", location.address);
  if (location.cta != nullptr) place = location.cta->name_of(location.address);
  if (location.allocation != nullptr) place = location.allocation->name_of(location.address);
  warp.fault(
      Rule::misaligned, lane_bit(lane),
      message("{} needs an address aligned to {} bytes, but {} is {} past one",
              warp.instruction().name, span.alignment, place, location.address % span.alignment),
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

// A peer's shared memory may be used only while the peer is known to be running.
void check_peer_is_running(Warp& warp, Cta& peer, Lanes lanes) {
  const Clock& clock = *warp.clock.of(first_lane(lanes));
  if (std::ranges::none_of(peer.warps, [&](const Warp& w) { return clock.knows(w.clock.start()); }))
    warp.report(Rule::peer_lifetime, lanes,
                "a peer's shared memory is used before that CTA is known to have started",
                "begin the kernel with a cluster barrier");
  peer.visit(warp, lanes, warp.clock.mark_progress());
}

}  // namespace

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
  const char* fix = &cta == &warp.cta
                        ? "initialise it outside any role's branch, then synchronise the CTA"
                        : "initialise it, then synchronise the cluster before any peer uses it";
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
      const Location location = locate_shared(warp, lane, address, {8, 8, true});
      last = live_barrier(warp, lane, *location.cta, static_cast<uint32_t>(location.address));
    }
    if (last == nullptr) return std::nullopt;
    barriers[lane] = last;
    last_address = own;
  }
  return barriers;
}

Access thread_access(const Warp& warp, Lanes lanes) {
  return {warp.witness(lanes), warp.clock.strand(), warp.clock.now()};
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
  if (conflict) warp.report(explain(*conflict, access, cta.name_of(conflict->address)));
}

void touch_tensor_memory(Warp& warp, Cta& cta, const Footprint& footprint, const Access& access) {
  if (!warp.checking()) return;
  const Vantage vantage{*warp.clock.of(first_lane(access.who.lanes)),
                        access.path == Path::tmem_free ? nullptr : &warp.units.tcgen05_fenced};
  Shadow& shadow = cta.tensor_memory().shadow;
  std::optional<Conflict> conflict;
  for (const auto& piece : footprint.pieces()) shadow.touch(piece, access, vantage, conflict);
  if (conflict)
    warp.report(
        explain(*conflict, access,
                message("lane {}, column {} of {}", conflict->address % kLineCells,
                        conflict->address / kLineCells,
                        cta.tile_in_column(static_cast<int>(conflict->address / kLineCells)))));
}

void touch_global(Warp& warp, const Footprint& footprint, const Access& access) {
  if (!warp.checking()) return;
  const auto& clock = warp.clock.of(first_lane(access.who.lanes));
  for (const auto& piece : footprint.pieces()) warp.cluster.log_global(piece, access, clock);
}

void touch(Warp& warp, const Location& location, uint64_t bytes, const Access& access) {
  const bool tracked =
      location.cta != nullptr || (location.allocation != nullptr && location.allocation->shadow);
  if (!warp.checking() || !tracked) return;
  static thread_local Footprint footprint;  // to spare each access an allocation
  footprint.clear();
  footprint.add(location.address, bytes);
  if (location.cta != nullptr)
    touch_shared(warp, *location.cta, footprint, access);
  else
    touch_global(warp, footprint, access);
}

WarpAccess::WarpAccess(Warp& warp, Lanes lanes, const Address& address, const Span& span)
    : warp_(warp), bytes_(static_cast<uint32_t>(span.bytes)) {
  for (int lane : Each(lanes)) {
    const Location& location = locations_[lane] = locate(warp, lane, address, span);
    if (location.cta != nullptr) shared_ |= lane_bit(lane);
    if (location.allocation != nullptr && allocation_index(location.address) > kConstantAllocation)
      global_ |= lane_bit(lane);
  }
}

void WarpAccess::store(int lane, const void* value) {
  std::byte* data = locations_[lane].data;
  if (std::memcmp(data, value, bytes_) == 0)
    unchanged_ |= lane_bit(lane);
  else
    std::memcpy(data, value, bytes_);
}

void WarpAccess::finish(const Access& access) {
  if (access.writes && (beyond_thread() & ~unchanged_) != 0) warp_.cluster.note_progress();
  if (access.scope == Scope::none && beyond_thread() != 0)
    warp_.note_weak_access(locations_[first_lane(beyond_thread())].address);
  count(access);
  if (warp_.checking()) check(access);
}

void WarpAccess::count(const Access& access) const {
  Counters& counters = warp_.counters();
  const uint64_t global_bytes = uint64_t{bytes_} * std::popcount(global_);
  const uint64_t shared_bytes = uint64_t{bytes_} * std::popcount(shared_);
  if (access.reads) counters.global_bytes_read += global_bytes;
  if (access.reads) counters.shared_bytes_read += shared_bytes;
  if (access.writes) counters.global_bytes_written += global_bytes;
  if (access.writes) counters.shared_bytes_written += shared_bytes;

  PerLane<uint64_t> sectors;
  auto* end = sectors.begin();
  for (int lane : Each(global_)) *end++ = locations_[lane].address / kSectorBytes;
  if (!std::is_sorted(sectors.begin(), end)) std::sort(sectors.begin(), end);
  counters.global_sectors += std::unique(sectors.begin(), end) - sectors.begin();
  if (shared_ != 0) counters.bank_conflicts += count_bank_conflicts();
}

// A pass serves one word from each bank, to as many lanes as 128 bytes can satisfy.
uint64_t WarpAccess::count_bank_conflicts() const {
  const uint32_t unit = std::max(bytes_, kBankBytes);
  const int width = static_cast<int>(kBanks * kBankBytes / unit);
  uint64_t conflicts = 0;
  for (int first = 0; first < kWarpSize; first += width) {
    std::array<Lanes, kBanks> served{};  // one lane for each distinct word
    int passes = 1;
    for (int lane : Each(shared_ & (lanes_below(width) << first))) {
      const uint64_t word = locations_[lane].address / unit;
      Lanes& rivals = served[word % width];
      bool shares_a_word = false;
      for (int rival : Each(rivals)) shares_a_word |= locations_[rival].address / unit == word;
      if (!shares_a_word) rivals |= lane_bit(lane);
      passes = std::max(passes, std::popcount(rivals));
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

// Shows the checker one access for each run of lanes whose bytes are adjacent, or the same.
void WarpAccess::check(Access access) const {
  const bool may_share = !access.writes || access.scope != Scope::none;
  Lanes remote = 0;
  for (const WarpClock::View& view : warp_.clock.views())
    for (Lanes left = beyond_thread() & view.lanes; left != 0; left &= ~access.who.lanes) {
      const int first = first_lane(left);
      const Location& start = locations_[first];
      const auto follows = [&](int lane, uint64_t offset) {
        return lane < kWarpSize && has_lane(left, lane) &&
               locations_[lane].data == start.data + offset && locations_[lane].cta == start.cta &&
               locations_[lane].allocation == start.allocation;
      };
      int count = 1;
      while (follows(first + count, uint64_t{bytes_} * count)) ++count;
      access.who.lanes = lanes_below(count) << first;
      access.lane_shift = Access::kShared;
      access.origin = 0;
      if (count == 1) {
        for (int lane : Each(left & (may_share ? kAllLanes : unchanged_)))
          if (follows(lane, 0)) access.who.lanes |= lane_bit(lane);
      }
      access.changes_nothing = !access.reads && (access.who.lanes & ~unchanged_) == 0;
      if (start.cta != nullptr && start.cta != &warp_.cta) remote |= access.who.lanes;
      touch_run(start, count, access);
    }

  Cta* last_peer = nullptr;
  for (int lane : Each(remote))
    if (std::exchange(last_peer, locations_[lane].cta) != locations_[lane].cta)
      check_peer_is_running(warp_, *last_peer, lane_bit(lane));
}

// Cuts `count` adjacent lanes at the edges of lines.
void WarpAccess::touch_run(Location start, int count, Access access) const {
  if (count == 1) {
    touch(warp_, start, bytes_, access);
    return;
  }
  for (int lane = first_lane(access.who.lanes); count > 0;) {
    const auto cell = static_cast<uint32_t>(start.address % kLineCells);
    const int taken = std::min(count, static_cast<int>((kLineCells - cell) / bytes_));
    access.who.lanes = lanes_below(taken) << lane;
    access.lane_shift = std::countr_zero(bytes_);
    access.origin = cell % (taken * bytes_);
    touch(warp_, start, uint64_t{bytes_} * taken, access);
    start.address += uint64_t{bytes_} * taken;
    lane += taken;
    count -= taken;
  }
}

}  // namespace ww::sim
