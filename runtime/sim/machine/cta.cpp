#include "runtime/sim/machine/cta.h"

#include <ranges>

#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/machine/subscript.h"

namespace ww::sim {
namespace {

// A NaN in every float format that has one, so that unwritten memory shows even without checks.
constexpr std::byte kPoison{0xFF};

}  // namespace

Cta::Cta(Cluster& cluster, int rank)
    : cluster(cluster),
      rank(rank),
      index(cluster.grid.cta_index(cluster.id, rank)),
      shared(cluster.grid.shared_end, kPoison),
      shared_shadow(Memory::shared, cluster.grid.warps_per_cta),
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

std::string Cta::name_of(uint64_t offset) const { return names_of(offset).front(); }
std::string Cta::tile_at(uint64_t offset) const { return names_of(offset, 2).front(); }

std::vector<std::string> Cta::names_of(uint64_t offset, size_t dropped) const {
  const Grid& grid = cluster.grid;
  const std::string owner = grid.ctas_per_cluster > 1 ? message(" of rank {}", rank) : "";
  const auto dynamic = static_cast<int64_t>(offset) - grid.program.dynamic_shared_base;
  for (const SourceNames::SharedRange& range : std::views::reverse(grid.artifact.names.shared)) {
    const int64_t within = dynamic - range.offset;
    if (within < 0 || within >= range.bytes) continue;
    const int64_t bits = bits_of(range.dtype);
    if (int64_t{range.bytes} * 8 <= bits) return {range.name + owner};
    const int64_t place = within * 8 / bits;
    std::vector<std::string> names = subscripts(range.arrangement, place, dropped);
    if (names.empty()) names.push_back(dropped > 0 ? "" : message("[{}]", place));
    for (std::string& name : names) name = message("{}{}{}", range.name, name, owner);
    return names;
  }
  for (const Region& region : grid.program.static_shared)
    if (offset - region.offset < region.bytes)
      return {message("{}+{}{}", region.name, offset - region.offset, owner)};
  return {message("shared+{}{}", dynamic, owner)};
}

std::string Cta::tile_in_column(int column) const {
  std::set<std::string_view> seen;
  std::string names;
  // With several allocations, nothing says which of them a buffer's columns count from.
  if (!tensor_memory_ || tensor_memory_->allocation_count() <= 1)
    for (const auto& range : cluster.grid.artifact.names.tensor_memory)
      if (column >= range.column && column - range.column < range.columns &&
          seen.insert(range.name).second)
        names += (names.empty() ? "" : "/") + range.name;
  return names.empty() ? "tensor memory" : names;
}

}  // namespace ww::sim
