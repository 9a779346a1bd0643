#include "runtime/sim/machine/cta.h"
#include "runtime/sim/demangle.h"

#include <algorithm>
#include <ranges>

#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/machine/subscript.h"

namespace ww::sim {
namespace {

// A NaN in every float format that has one, so that unwritten memory shows even without checks.
constexpr std::byte kPoison{0xFF};

std::vector<std::string> elements_at(const SourceNames::SharedRange& range, int64_t byte,
                                     size_t dropped) {
  const int64_t bits = bits_of(range.dtype);
  if (int64_t{range.bytes} * 8 <= bits) return {range.name};
  const int64_t place = byte * 8 / bits;
  std::vector<std::string> names = subscripts(range.arrangement, place, dropped);
  if (names.empty()) names.push_back(dropped > 0 ? "" : message("[{}]", place));
  for (std::string& name : names) name.insert(0, range.name);
  return names;
}

}  // namespace

Cta::Cta(Cluster& cluster, int rank)
    : cluster(cluster),
      rank(rank),
      index(cluster.grid.cta_index(cluster.id, rank)),
      shared(cluster.grid.shared_end, kPoison),
      shared_shadow(Memory::shared, cluster.grid.warps_per_cta, rank),
      live_warps_(cluster.grid.warps_per_cta) {
  const Grid& grid = cluster.grid;
  Timeline wgmma = 0;
  for (int i = 0; i < grid.warps_per_cta; ++i) {
    if (i % kWarpgroupWarps == 0) {
      warpgroups_.push_back({.registers = grid.program.entry_registers});
      wgmma = cluster.new_timelines(1);
    }
    const int threads = std::min(kWarpSize, grid.threads_per_cta - i * kWarpSize);
    warps.emplace_back(*this, i, lanes_below(threads)).units.wgmma.timeline = wgmma;
  }
  // Where only this CTA's threads write, no read from before they all last met can race.
  if (grid.ctas_per_cluster == 1 && !grid.program.writes_by_async_proxy)
    shared_shadow.is_settled = [this](const Access& access) {
      return known_to_all_ && access.path == Path::thread && !access.writes &&
             known_to_all_->lanes_at(access.actor, access.time, Domain::own_shared) == kAllLanes;
    };
}

bool Cta::is_known_to_run(const Horizon& known) const {
  return std::ranges::any_of(warps,
                             [&](const Warp& warp) { return known.knows(warp.clock.start()); });
}

MBarrier& Cta::mbarrier(uint32_t offset) {
  return mbarriers_.try_emplace(offset, *this, offset).first->second;
}

NamedBarrier& Cta::named_barrier(int id) {
  return named_barriers_.try_emplace(id, *this, id).first->second;
}

TensorMemory& Cta::tensor_memory() {
  if (!tensor_memory_) tensor_memory_.emplace(cluster.grid.warps_per_cta);
  return *tensor_memory_;
}

bool Cta::gather_warpgroup(Warp& warp, Lanes lanes, uintptr_t purpose) {
  warp.require_whole_warp(lanes);
  Warpgroup& group = warpgroup_of(warp);
  if (group.gathered++ == 0) {
    group.purpose = purpose;
    group.instruction = &warp.instruction();
    group.first_comer = warp.witness(lanes);
  } else if (group.purpose != purpose) {
    throw Fault{{Rule::divergent_collective,
                 "the warps of one warpgroup are at different warpgroup-wide instructions",
                 {{warp.witness(lanes), message("is at {}", warp.instruction().name)},
                  {group.first_comer, message("is at {}", group.instruction->name)}},
                 {},
                 "all four warps must take the same path to each wgmma and setmaxnreg"}};
  }
  if (group.gathered == kWarpgroupWarps) {
    group.gathered = 0;
    ++group.generation;
    return true;
  }
  warp.resume_when(
      lanes, {[&group, generation = group.generation] { return group.generation != generation; },
              [&group] {
                const std::string_view name = group.instruction->name;
                return Stall{message("waits at {} for its warpgroup", name),
                             message("{} of 4 warps have reached {}", group.gathered, name),
                             message("all four warps of a warpgroup must execute {}", name),
                             Suspicion::likely};
              }});
  return false;
}

void Cta::visit(const Warp& warp, Lanes lanes, Event end, Rule if_own) {
  if (!cluster.checking()) return;
  const Visit& visit = visits_[end.timeline] = {end.time, warp.witness(lanes), if_own};
  if (live_warps_ == 0) report_visit(visit);
}

void Cta::report_visit(const Visit& visit) const {
  const Witness& visitor = visit.who;
  if (visitor.warp / cluster.grid.warps_per_cta == rank)
    cluster.reports.add(
        {visit.if_own,
         "a CTA can exit while an asynchronous operation still uses its shared memory",
         {{visitor, "started it"}, {last_to_exit_, "is the last to exit"}},
         {},
         "wait for every copy and MMA before the CTA ends"});
  else
    cluster.reports.add(
        {Rule::peer_lifetime,
         "a CTA can exit while its peer still uses its shared memory",
         {{visitor, "reaches into the other CTA"}, {last_to_exit_, "is the last to exit"}},
         {},
         "end the kernel with a cluster barrier, after waiting for what is still in flight"});
}

void Cta::on_exit(Warp& warp) {
  --live_warps_;
  last_to_exit_ = warp.witness(kAllLanes);
  if (Trace* trace = cluster.trace) trace->pass(last_to_exit_);
  if (!first_to_exit_) first_to_exit_ = last_to_exit_;
  for (const auto& view : warp.clock.views()) known_at_exit_.join_timelines(*view.clock);
  for (auto& [id, barrier] : named_barriers_) barrier.on_exit();
  cluster.on_exit(warp);
  if (live_warps_ > 0) return;

  for (const auto& [timeline, visit] : visits_)
    if (!known_at_exit_.knows({timeline, visit.end})) report_visit(visit);
  if (tensor_memory_) tensor_memory_->check_all_freed(cluster.reports);
}

std::span<const int> Cta::buffers_at(Site site) const {
  const SourceNames::Use* use = site != kNoSite ? cluster.grid.program.uses[site] : nullptr;
  return use != nullptr ? use->buffers : std::span<const int>{};
}

std::string Cta::name_of(uint64_t offset, Site site) const {
  return names_of(offset, site).front();
}

std::string Cta::tile_at(uint64_t offset, Site site) const {
  return names_of(offset, site, 2).front();
}

std::vector<std::string> Cta::names_of(uint64_t offset, Site site, size_t dropped) const {
  const Grid& grid = cluster.grid;
  const SourceNames& known = grid.artifact.names;
  const std::string owner = grid.ctas_per_cluster > 1 ? message(" of rank {}", rank) : "";
  const auto dynamic = static_cast<int64_t>(offset) - grid.program.dynamic_shared_base;
  const auto holds = [&](const SourceNames::SharedRange& range) {
    return dynamic >= range.offset && dynamic - range.offset < range.bytes;
  };
  const auto names_in = [&](const SourceNames::SharedRange& range, const std::string& view) {
    std::vector<std::string> names = elements_at(range, dynamic - range.offset, dropped);
    for (std::string& name : names)
      name = view == range.name ? message("{}{}", name, owner)
                                : message("{} ({}){}", view, name, owner);
    return names;
  };
  for (const int index : buffers_at(site))
    if (const SourceNames::Buffer& buffer = known.buffers[index];
        buffer.shared >= 0 && holds(known.shared[buffer.shared]))
      return names_in(known.shared[buffer.shared], buffer.name);
  for (const SourceNames::SharedRange& range : std::views::reverse(known.shared))
    if (holds(range)) return names_in(range, range.name);
  for (const Region& region : grid.program.static_shared)
    if (offset - region.offset < region.bytes)
      return {message("{}+{}{}", demangle(region.name), offset - region.offset, owner)};
  return {message("shared+{}{}", dynamic, owner)};
}

std::string Cta::name_of_cell(uint64_t cell, Site site) const {
  const auto column = static_cast<int>(cell / kLineCells);
  return message("lane {}, column {} of {}", cell % kLineCells, column,
                 tile_in_column(column, site));
}

std::string Cta::tile_in_column(int column, Site site) const {
  // With several allocations, nothing says which of them a buffer's columns count from.
  if (tensor_memory_ && tensor_memory_->allocation_count() > 1) return "tensor memory";
  const SourceNames& known = cluster.grid.artifact.names;
  const auto holds = [&](const SourceNames::TmemRange& range) {
    return column >= range.column && column - range.column < range.columns;
  };
  for (const int index : buffers_at(site))
    if (const int range = known.buffers[index].tensor_memory;
        range >= 0 && holds(known.tensor_memory[range]))
      return known.buffers[index].name;

  std::set<std::string_view> seen;
  std::string names;
  for (const auto& range : known.tensor_memory)
    if (holds(range) && seen.insert(range.name).second)
      names += (names.empty() ? "" : "/") + range.name;
  return names.empty() ? "tensor memory" : names;
}

}  // namespace ww::sim
