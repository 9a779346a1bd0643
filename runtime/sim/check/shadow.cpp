#include "runtime/sim/check/shadow.h"

#include <algorithm>
#include <utility>

namespace ww::sim {
namespace {

// Each access goes through a line's records, so past this many they move into crowds.
constexpr size_t kMaxRecords = 64;

constexpr bool is_weak_write(const Access& access) {
  return access.writes && access.scope == Scope::none;
}

// Whether `known` lanes, and program order within each lane, put `earlier` before `later`.
bool lanes_are_ordered(const Access& earlier, const Access& later, Cells overlap, Lanes known) {
  if ((earlier.who.lanes & ~known) == 0) return true;
  const bool in_program_order = earlier.path != Path::cp_async && earlier.has_warp_of(later);
  const bool stores = earlier.writes && !earlier.reads;
  if (in_program_order && earlier.has_lanes_of(later) &&
      (stores || earlier.lane_shift != Access::kShared))
    return true;
  for (; overlap != 0; overlap &= overlap - 1) {
    const int cell = first_cell(overlap);
    const Lanes before = earlier.lanes_at(cell);
    const Lanes own = in_program_order ? later.lanes_at(cell) : 0;
    // Lanes that store to one cell together store one value, so any of them speaks for the rest.
    const bool ordered = stores ? (before & (known | own)) != 0
                                : (before & ~known & ~(std::has_single_bit(own) ? own : 0)) == 0;
    if (!ordered) return false;
  }
  return true;
}

// The pairs of one warp's tcgen05 operations that the hardware keeps in order.
bool are_pipelined(Path earlier, Path later) {
  using enum Path;
  switch (earlier) {
    case mma_accumulator: return later == mma_accumulator;
    case mma_operand: return later == mma_accumulator || later == tmem_copy;
    case tmem_copy: return later == mma_operand || later == mma_accumulator || later == tmem_copy;
    case tmem_load:
    case tmem_store: return later == tmem_load || later == tmem_store;
    default: return false;
  }
}

bool is_same_actor(const Access& a, const Access& b) {
  return a.actor == b.actor && a.path == b.path && a.who.cluster == b.who.cluster &&
         a.writes == b.writes && a.has_strength_of(b);
}

// Whether everything that races with `earlier` also races with `later`.
bool supersedes(const Access& later, const Access& earlier) {
  if (is_weak_write(later)) return true;
  return is_same_actor(earlier, later) &&
         (!is_on_strand(later.path) || later.has_lanes_of(earlier));
}

// Whether `earlier` is a copy that is known to have landed.
bool has_ended(const Access& earlier, const Access& later, const Clock& clock) {
  return earlier.landing != kNoLanding && earlier.who.cluster == later.who.cluster &&
         clock.knows({earlier.actor, earlier.time});
}

void keep_worst(std::optional<Conflict>& worst, const Conflict& conflict) {
  // Rules are listed with the gravest first.
  if (!worst || conflict.rule < worst->rule) worst = conflict;
}

}  // namespace

Shadow::Line& Shadow::records_of(uint64_t line) {
  const uint64_t page = line / kPageLines;
  if (page >= pages_.size()) pages_.resize(page + 1);
  if (!pages_[page]) pages_[page] = std::make_unique<std::array<Line, kPageLines>>();
  return (*pages_[page])[line % kPageLines];
}

Scope Shadow::scope_between(const Access& a, const Access& b) const {
  if (a.who.cluster != b.who.cluster) return Scope::gpu;
  return a.who.warp / warps_per_cta_ == b.who.warp / warps_per_cta_ ? Scope::cta : Scope::cluster;
}

Domain Shadow::domain_of(const Access& access) const {
  if (memory_ == Memory::global) return Domain::global;
  const auto within = static_cast<unsigned>(access.who.warp - rank_ * warps_per_cta_);
  return std::cmp_less(within, warps_per_cta_) ? Domain::own_shared : Domain::peer_shared;
}

std::optional<Rule> Shadow::judge_on_strand(const Access& earlier, const Access& later,
                                            Cells overlap, const Clock& clock) const {
  const auto lanes_in = [&](const Horizon* known, Channel channel) {
    return known != nullptr
               ? known->lanes_at(earlier.actor, earlier.time, domain_of(earlier), channel)
               : 0;
  };
  const ClusterId cluster = earlier.who.cluster;
  const Horizon* known = cluster == later.who.cluster ? &clock : clock.others().find(cluster);
  if (!lanes_are_ordered(earlier, later, overlap, lanes_in(known, Channel::seen))) {
    if (earlier.has_warp_of(later) && earlier.is_volatile_data && later.is_volatile_data)
      return Rule::warp_lockstep;
    const Lanes ticketed = lanes_in(clock.unacquired().find(cluster), Channel::seen);
    return lanes_are_ordered(earlier, later, overlap, ticketed) && !is_async_proxy(later.path)
               ? Rule::missing_acquire
               : Rule::data_race;
  }
  if (!is_async_proxy(later.path)) return std::nullopt;

  Lanes fenced = lanes_in(known, Channel::proxy_fence);
  if (known != &clock) fenced |= lanes_in(clock.others_proxy_fenced().find(cluster), Channel::seen);
  if (lanes_are_ordered(earlier, Access{.who = {.warp = UINT16_MAX}}, overlap, fenced))
    return std::nullopt;
  if (is_weak_write(later)) return Rule::reuse_proxy_fence;
  return earlier.path == Path::cp_async ? Rule::cp_async_proxy_fence : Rule::missing_proxy_fence;
}

[[gnu::always_inline]] inline std::optional<Rule> Shadow::judge(const Access& earlier,
                                                                const Access& later, Cells overlap,
                                                                const Vantage& vantage) const {
  if (earlier.path == Path::barrier)
    return later.path == Path::barrier ? std::nullopt : std::optional(Rule::barrier_overwritten);
  if (later.scope != Scope::none && !later.shares_volatile_data_with(earlier) &&
      std::min(earlier.scope, later.scope) >= scope_between(earlier, later))
    return std::nullopt;
  const bool same_cluster = earlier.who.cluster == later.who.cluster;
  if (later.changes_nothing && earlier.writes && earlier.path == Path::thread && same_cluster)
    return std::nullopt;
  if (is_on_strand(earlier.path)) return judge_on_strand(earlier, later, overlap, vantage.clock);

  const Horizon* known =
      same_cluster ? &vantage.clock : vantage.clock.others().find(earlier.who.cluster);
  if (known == nullptr) return Rule::data_race;
  // Another copy may overwrite what nobody has acquired.
  if (earlier.landing != kNoLanding && later.landing == kNoLanding &&
      known->lanes_at(earlier.landing, earlier.time, Domain::own_shared) == 0)
    return Rule::data_race;

  const bool one_warp_in_tmem = memory_ == Memory::tensor && earlier.has_warp_of(later);
  if (one_warp_in_tmem && are_pipelined(earlier.path, later.path)) return std::nullopt;
  if (!known->knows({earlier.actor, earlier.time}))
    return later.path == Path::tmem_free ? Rule::tmem_in_use : Rule::data_race;
  if (vantage.tcgen05_fenced != nullptr && !one_warp_in_tmem &&
      !vantage.tcgen05_fenced->knows({fenced_timeline(earlier.actor), earlier.time}))
    return Rule::tcgen05_fence;
  return std::nullopt;
}

[[gnu::always_inline]] inline Cells Shadow::confront(std::vector<Record>& records,
                                                     const Footprint::Piece& piece,
                                                     const Access& access, const Vantage& vantage,
                                                     std::optional<Conflict>& worst) const {
  Cells written = 0;
  bool any_emptied = false;
  for (Record& record : records) {
    const Cells overlap = record.cells & piece.cells;
    if (overlap == 0) continue;
    if (record.access.writes && !record.access.is_undefined) written |= overlap;
    if (record.access.writes || access.writes)
      if (const auto rule = judge(record.access, access, overlap, vantage))
        keep_worst(worst, {*rule, piece.line * kLineCells + first_cell(overlap), record.access,
                           has_ended(record.access, access, vantage.clock)});
    if (supersedes(access, record.access)) {
      record.cells &= ~overlap;
      any_emptied |= record.cells == 0;
    }
  }
  if (any_emptied) std::erase_if(records, [](const Record& record) { return record.cells == 0; });
  return written;
}

bool Shadow::touch(const Footprint::Piece& piece, const Access& access, const Vantage& vantage,
                   std::optional<Conflict>& worst) {
  Line& line = records_of(piece.line);
  Cells unwritten = piece.cells;
  for (Crowd& crowd : line.crowds) {
    if ((crowd.cells & piece.cells) == 0) continue;
    if (crowd.first.writes) unwritten &= ~crowd.cells;
    const Scope apart = std::max(crowd.spread, scope_between(crowd.first, access));
    const bool conflicts = (crowd.first.writes || access.writes) &&
                           (std::min(crowd.first.scope, access.scope) < apart ||
                            access.shares_volatile_data_with(crowd.first));
    // Once a race is found, only a write that takes the cells over need go through the crowd.
    const bool has_raced = worst && worst->rule == Rule::data_race && !is_weak_write(access);
    if (!conflicts || has_raced) continue;
    confront(crowd.records, piece, access, vantage, worst);
    if (is_weak_write(access)) crowd.cells &= ~piece.cells;
  }
  if (is_weak_write(access))
    line.crowds.remove_if([](const Crowd& each) { return each.cells == 0; });
  unwritten &= ~confront(line.records, piece, access, vantage, worst);

  if (access.reads && unwritten != 0 && memory_ != Memory::global && !access.may_be_unwritten) {
    const uint64_t address = piece.line * kLineCells + first_cell(unwritten);
    keep_worst(worst, {Rule::unwritten_memory, address, undefined_store(address)});
  }
  insert(line, piece.cells, access);
  return unwritten != 0;
}

Cells Shadow::unwritten(const Footprint::Piece& piece) {
  const Line& line = records_of(piece.line);
  Cells cells = piece.cells;
  for (const Record& record : line.records)
    if (record.access.writes && !record.access.is_undefined) cells &= ~record.cells;
  for (const Crowd& crowd : line.crowds)
    if (crowd.first.writes) cells &= ~crowd.cells;
  return cells;
}

std::optional<Access> Shadow::undefined_store(uint64_t address) {
  for (const auto& [cells, access] : records_of(address / kLineCells).records)
    if (access.is_undefined && (cells >> address % kLineCells & 1) != 0) return access;
  return std::nullopt;
}

void Shadow::forget(const Footprint::Piece& piece) {
  const auto clear = [&](std::vector<Record>& records) {
    for (Record& record : records) record.cells &= ~piece.cells;
    std::erase_if(records, [](const Record& record) { return record.cells == 0; });
  };
  Line& line = records_of(piece.line);
  clear(line.records);
  for (Crowd& crowd : line.crowds) {
    clear(crowd.records);
    crowd.cells &= ~piece.cells;
  }
}

// Weak writes cannot pile up: each cell keeps only its last.
void Shadow::move_into_crowds(Line& line) const {
  for (const Record& record : line.records) {
    if (is_weak_write(record.access)) continue;
    auto crowd = std::ranges::find_if(line.crowds,
                                      [&](const Crowd& each) { return each.suits(record.access); });
    if (crowd == line.crowds.end())
      crowd = line.crowds.insert_after(line.crowds.before_begin(), {record.access});
    crowd->spread = std::max(crowd->spread, scope_between(crowd->first, record.access));
    crowd->cells |= record.cells;
    crowd->records.push_back(record);
  }
  std::erase_if(line.records, [](const Record& record) { return !is_weak_write(record.access); });
  for (Crowd& crowd : line.crowds) crowd.thin_out(is_settled);
}

void Shadow::insert(Line& line, Cells cells, const Access& access) const {
  for (Record& record : line.records) {
    Access& old = record.access;
    if (old.time != access.time || old.who.site != access.who.site || !is_same_actor(old, access) ||
        old.is_undefined != access.is_undefined)
      continue;
    if (old.has_lanes_of(access)) {
      record.cells |= cells;
      return;
    }
    if (record.cells == cells && old.lane_shift == Access::kShared &&
        access.lane_shift == Access::kShared) {
      old.who.lanes |= access.who.lanes;
      return;
    }
  }
  if (line.records.size() >= kMaxRecords && !is_weak_write(access)) move_into_crowds(line);
  line.records.push_back({cells, access});
}

}  // namespace ww::sim
