#include "runtime/sim/check/shadow.h"

#include <algorithm>

namespace ww::sim {
namespace {

// Past this, a line forgets its oldest reader, so that a word that every CTA polls stays cheap.
constexpr size_t kMaxRecords = 160;

// Whether `known` lanes, and program order within each lane, put `earlier` before `later`.
bool lanes_are_ordered(const Access& earlier, const Access& later, Cells overlap, Lanes known) {
  if ((earlier.who.lanes & ~known) == 0) return true;
  const bool in_program_order = earlier.path != Path::cp_async && earlier.has_warp_of(later);
  if (in_program_order && earlier.has_lanes_of(later) &&
      (earlier.writes || earlier.lane_shift != Access::kShared))
    return true;
  for (; overlap != 0; overlap &= overlap - 1) {
    const int cell = first_cell(overlap);
    const Lanes before = earlier.lanes_at(cell);
    const Lanes own = in_program_order ? later.lanes_at(cell) : 0;
    // Lanes that write one cell together write one value, so any of them speaks for the rest.
    const bool ordered = earlier.writes
                             ? (before & (known | own)) != 0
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
         a.writes == b.writes && a.scope == b.scope;
}

// Whether everything that races with `earlier` also races with `later`.
bool supersedes(const Access& later, const Access& earlier) {
  if (later.writes && later.scope == Scope::none) return true;
  return is_same_actor(earlier, later) &&
         (!is_on_strand(later.path) || later.has_lanes_of(earlier));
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

bool Shadow::are_morally_strong(const Access& a, const Access& b) const {
  Scope needed = Scope::gpu;
  if (a.who.cluster == b.who.cluster)
    needed =
        a.who.warp / warps_per_cta_ == b.who.warp / warps_per_cta_ ? Scope::cta : Scope::cluster;
  return a.scope >= needed && b.scope >= needed;
}

std::optional<Rule> Shadow::judge(const Access& earlier, const Access& later, Cells overlap,
                                  const Vantage& vantage) const {
  if (earlier.path == Path::barrier)
    return later.path == Path::barrier ? std::nullopt : std::optional(Rule::barrier_overwritten);
  if (later.scope != Scope::none && are_morally_strong(earlier, later)) return std::nullopt;
  const bool same_cluster = earlier.who.cluster == later.who.cluster;
  if (later.changes_nothing && earlier.writes && earlier.path == Path::thread && same_cluster)
    return std::nullopt;

  const Horizon* known =
      same_cluster ? &vantage.clock : vantage.clock.of_other(earlier.who.cluster);
  if (known == nullptr) return Rule::data_race;

  if (is_on_strand(earlier.path)) {
    if (!lanes_are_ordered(earlier, later, overlap, known->lanes_at(earlier.actor, earlier.time)))
      return Rule::data_race;
    if (!is_async_proxy(later.path)) return std::nullopt;
    const Channel channel =
        memory_ == Memory::shared ? Channel::shared_proxy_fence : Channel::global_proxy_fence;
    const Lanes fenced = known->lanes_at(earlier.actor, earlier.time, channel);
    if (lanes_are_ordered(earlier, Access{.who = {.warp = UINT16_MAX}}, overlap, fenced))
      return std::nullopt;
    if (later.writes && later.scope == Scope::none) return Rule::reuse_proxy_fence;
    return earlier.path == Path::cp_async ? Rule::cp_async_proxy_fence : Rule::missing_proxy_fence;
  }

  const bool one_warp_in_tmem = memory_ == Memory::tensor && earlier.has_warp_of(later);
  if (one_warp_in_tmem && are_pipelined(earlier.path, later.path)) return std::nullopt;
  if (!known->knows({earlier.actor, earlier.time}))
    return later.path == Path::tmem_free ? Rule::tmem_in_use : Rule::data_race;
  if (vantage.tcgen05_fenced != nullptr && !one_warp_in_tmem &&
      !vantage.tcgen05_fenced->knows({fenced_timeline(earlier.actor), earlier.time}))
    return Rule::tcgen05_fence;
  return std::nullopt;
}

void Shadow::touch(const Footprint::Piece& piece, const Access& access, const Vantage& vantage,
                   std::optional<Conflict>& worst) {
  Line& line = records_of(piece.line);
  const auto address = [&](Cells cells) { return piece.line * kLineCells + first_cell(cells); };

  Cells unwritten = piece.cells;
  bool any_emptied = false;
  for (Record& record : line) {
    const Cells overlap = record.cells & piece.cells;
    if (overlap == 0) continue;
    if (record.access.writes) unwritten &= ~overlap;
    if (record.access.writes || access.writes)
      if (const auto rule = judge(record.access, access, overlap, vantage))
        keep_worst(worst, {*rule, address(overlap), record.access});
    if (supersedes(access, record.access)) {
      record.cells &= ~overlap;
      any_emptied |= record.cells == 0;
    }
  }
  if (access.reads && unwritten != 0 && memory_ != Memory::global && !access.may_be_unwritten)
    keep_worst(worst, {Rule::unwritten_memory, address(unwritten), std::nullopt});

  if (any_emptied) std::erase_if(line, [](const Record& record) { return record.cells == 0; });
  insert(line, piece.cells, access);
}

void Shadow::forget(const Footprint::Piece& piece) {
  Line& line = records_of(piece.line);
  for (Record& record : line) record.cells &= ~piece.cells;
  std::erase_if(line, [](const Record& record) { return record.cells == 0; });
}

void Shadow::insert(Line& line, Cells cells, const Access& access) {
  for (Record& record : line) {
    Access& old = record.access;
    if (old.time != access.time || old.who.site != access.who.site || !is_same_actor(old, access))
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
  if (line.size() >= kMaxRecords) {
    // Reads and atomics pile up. Weak writes cannot: each cell keeps only its last.
    line.erase(std::ranges::find_if(line, [](const Record& record) {
      return !record.access.writes || record.access.scope != Scope::none;
    }));
  }
  line.push_back({cells, access});
}

}  // namespace ww::sim
