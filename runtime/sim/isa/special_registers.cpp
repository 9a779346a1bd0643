#include "runtime/sim/isa/special_registers.h"

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {
namespace {

using Value = decltype(SpecialRegister::value);

const Grid& grid_of(const Warp& warp) { return warp.cluster.grid; }

// Where a cooperative launch's grid.sync() counts.
uint64_t workspace_of(const Warp& warp) {
  return grid_of(warp).artifact.cooperative ? allocation_origin(kWorkspaceAllocation) : 0;
}

template <int Axis>
Value along_axis(std::string_view name) {
  static const std::map<std::string_view, Value> table{
      {"%tid",
       [](const Warp& w, int lane) {
         return unflatten(w.index * kWarpSize + lane, grid_of(w).threads)[Axis];
       }},
      {"%ntid", [](const Warp& w, int) { return grid_of(w).threads[Axis]; }},
      {"%ctaid", [](const Warp& w, int) { return w.cta.index[Axis]; }},
      {"%nctaid", [](const Warp& w, int) { return grid_of(w).ctas[Axis]; }},
      {"%clusterid",
       [](const Warp& w, int) { return w.cta.index[Axis] / grid_of(w).cluster_shape[Axis]; }},
      {"%nclusterid",
       [](const Warp& w, int) { return grid_of(w).ctas[Axis] / grid_of(w).cluster_shape[Axis]; }},
      {"%cluster_ctaid",
       [](const Warp& w, int) { return w.cta.index[Axis] % grid_of(w).cluster_shape[Axis]; }},
      {"%cluster_nctaid", [](const Warp& w, int) { return grid_of(w).cluster_shape[Axis]; }},
  };
  const auto found = table.find(name.substr(0, name.size() - 2));
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

Value special_register(std::string_view name) {
  if (name.ends_with(".x")) return along_axis<0>(name);
  if (name.ends_with(".y")) return along_axis<1>(name);
  if (name.ends_with(".z")) return along_axis<2>(name);

  static const std::map<std::string_view, Value> table{
      {"%laneid", [](const Warp&, int lane) -> uint32_t { return lane; }},
      {"%lanemask_eq", [](const Warp&, int lane) { return lane_bit(lane); }},
      {"%lanemask_lt", [](const Warp&, int lane) { return lanes_below(lane); }},
      {"%lanemask_le", [](const Warp&, int lane) { return lanes_below(lane + 1); }},
      {"%lanemask_ge", [](const Warp&, int lane) { return ~lanes_below(lane); }},
      {"%lanemask_gt", [](const Warp&, int lane) { return ~lanes_below(lane + 1); }},
      {"%warpid", [](const Warp& w, int) -> uint32_t { return w.index; }},
      {"%nwarpid", [](const Warp&, int) -> uint32_t { return 64; }},
      {"%nsmid", [](const Warp& w, int) -> uint32_t { return grid_of(w).options.sm_count; }},
      {"%smid",
       [](const Warp& w, int) -> uint32_t {
         return (w.cluster.id * grid_of(w).ctas_per_cluster + w.cta.rank) %
                grid_of(w).options.sm_count;
       }},
      {"%cluster_ctarank", [](const Warp& w, int) -> uint32_t { return w.cta.rank; }},
      {"%cluster_nctarank",
       [](const Warp& w, int) -> uint32_t { return grid_of(w).ctas_per_cluster; }},
      {"%is_explicit_cluster",
       [](const Warp& w, int) { return grid_of(w).ctas_per_cluster > 1 ? kAllLanes : 0; }},
      {"%dynamic_smem_size",
       [](const Warp& w, int) -> uint32_t { return grid_of(w).artifact.shared_bytes; }},
      {"%total_smem_size",
       [](const Warp& w, int) { return align_up(grid_of(w).shared_end - kSharedBase, 128); }},
      {"%envreg1", [](const Warp& w, int) -> uint32_t { return workspace_of(w) >> 32; }},
      {"%envreg2", [](const Warp& w, int) -> uint32_t { return workspace_of(w); }},
      {"%aggr_smem_size", [](const Warp& w, int) { return align_up(grid_of(w).shared_end, 128); }},
      {kScratchRegister,
       [](const Warp& w, int) -> uint32_t { return w.cta.rank << kRankShift | kScratch.offset; }},
      {kFrameBase, [](const Warp&, int) -> uint32_t { return 0; }},
      {kSharedOrigin, [](const Warp& w, int) -> uint32_t { return w.cta.rank << kRankShift; }},
  };
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace ww::sim
