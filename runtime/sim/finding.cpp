#include "runtime/sim/finding.h"

namespace ww::sim {
namespace {

using enum Rule;
using enum Level;

constexpr auto kRules = std::to_array<RuleInfo>({
    {deadlock, "deadlock", "deadlock", error},
    {endless_loop, "endless-loop", "deadlock", error},
    {data_race, "data-race", "race", error},
    {missing_proxy_fence, "missing-proxy-fence", "race", error},
    {register_in_flight, "register-in-flight", "race", error},
    {barrier_overrun, "barrier-overrun", "race", error},
    {barrier_bytes, "barrier-bytes", "race", error},
    {barrier_early_wait, "barrier-early-wait", "race", error},
    {barrier_late_wait, "barrier-late-wait", "race", error},
    {named_barrier_clash, "named-barrier-clash", "race", error},
    {peer_lifetime, "peer-lifetime", "race", error},
    {exit_in_flight, "exit-in-flight", "race", error},
    {early_access, "early-access", "race", error},
    {out_of_bounds, "out-of-bounds", "out-of-bounds", error},
    {misaligned, "misaligned", "out-of-bounds", error},
    {unwritten_memory, "unwritten-memory", "uninitialized", error},
    {unwritten_register, "unwritten-register", "uninitialized", error},
    {barrier_uninitialized, "barrier-uninitialized", "uninitialized", error},
    {barrier_overwritten, "barrier-overwritten", "misuse", error},
    {divergent_collective, "divergent-collective", "misuse", error},
    {invalid_operand, "invalid-operand", "misuse", error},
    {trap, "trap", "misuse", error},
    {tmem_allocation, "tmem-allocation", "misuse", error},
    {tmem_in_use, "tmem-in-use", "misuse", error},
    {tmem_lanes, "tmem-lanes", "misuse", error},
    {launch_control, "launch-control", "misuse", error},
    {tmem_implicit_lanes, "tmem-implicit-lanes", "misuse", warning},
    {tmem_load_wait, "tmem-load-wait", "race", warning},
    {tmem_peer_start, "tmem-peer-start", "race", warning},
    {tcgen05_fence, "tcgen05-fence", "race", warning},
    {wgmma_fence, "wgmma-fence", "race", warning},
    {cluster_scope, "cluster-scope", "race", warning},
    {cp_async_proxy_fence, "cp-async-proxy-fence", "race", warning},
    {reuse_proxy_fence, "reuse-proxy-fence", "race", warning},
    {unwaited_store, "unwaited-store", "race", warning},
    {barrier_skipped, "barrier-skipped", "misuse", warning},
    {setmaxnreg_ignored, "setmaxnreg-ignored", "misuse", warning},
    {missing_acquire, "missing-acquire", "race", warning},
    {warp_lockstep, "warp-lockstep", "race", warning},
    {unset_constant, "unset-constant", "uninitialized", warning},
});

constexpr bool in_enum_order() {
  for (size_t i = 0; i < kRules.size(); ++i)
    if (static_cast<size_t>(kRules[i].rule) != i) return false;
  return true;
}
static_assert(in_enum_order());

}  // namespace

std::span<const RuleInfo> all_rules() { return kRules; }
const RuleInfo& info_of(Rule rule) { return kRules.at(static_cast<size_t>(rule)); }

}  // namespace ww::sim
