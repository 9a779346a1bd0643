#include "compiler/target/stand_ins.h"

#include <map>

namespace ww::compiler {
namespace {

struct StandIn {
  std::string_view name;
  Feature lacked;
  std::string_view ptx;
};

using enum Feature;

constexpr auto kStandIns = std::to_array<StandIn>({
    // Without clusters, every scope is the CTA's.
    {"ptx.mbarrier.try_wait", mbarrier_waits,
     "{ .reg .pred done; WAIT: mbarrier.test_wait.parity.shared::cta.b64 done, [$bar], $phase; "
     "@!done bra WAIT; }"},
    {"ptx.mbarrier.arrive", mbarrier_waits, "mbarrier.arrive.shared::cta.b64 _, [$bar];"},
    {"ptx.elect_sync", election,
     "{ .reg .b32 lane; mov.u32 lane, %laneid; setp.eq.u32 $result, lane, 0; }"},
    // There is no other CTA to tell, and no other proxy.
    {"ptx.fence.mbarrier_init", clusters},
    {"ptx.fence.proxy_async", tma},
    // The launch waits for the previous kernel.
    {"ptx.griddepcontrol.wait", dependent_launch},
    {"ptx.griddepcontrol.launch_dependents", dependent_launch},
    // Tx.gemm_async is then mma.sync, which is over when it has been issued.
    {"ptx.wgmma.fence", wgmma},
    {"ptx.wgmma.commit_group", wgmma},
    {"ptx.wgmma.wait_group", wgmma},
});

std::map<const Instruction*, Instruction> make_stand_ins() {
  std::map<const Instruction*, Instruction> made;
  for (const Instruction& row : instructions()) {
    for (const auto& [name, lacked, ptx] : kStandIns) {
      if (row.name != name || row.needs != lacked) continue;
      Instruction& twin = made[&row] = row;
      twin.needs = portable;
      twin.ptx = ptx;
      twin.also_needs = [](const Call& call) {
        return argument<Expr>(call, "count") != nullptr ? mbarrier_waits : portable;
      };
    }
  }
  return made;
}

}  // namespace

const Instruction* stand_in_for(const Instruction& row, const Target& target) {
  // mma.sync would leave most of such a target's speed unused, and nobody the wiser.
  if (target.has(row.needs) || (row.needs == wgmma && target.has(tcgen05))) return nullptr;
  static const auto kMade = make_stand_ins();
  const auto found = kMade.find(&row);
  return found != kMade.end() ? &found->second : nullptr;
}

}  // namespace ww::compiler
