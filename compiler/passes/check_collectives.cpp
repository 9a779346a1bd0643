// Refuses an instruction that needs more threads than its role has, and changes nothing.
//
// Before: tile operations are lowered, and roles are not.
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

void check(const Call& call, const Role& role, int cta_warps) {
  const Instruction& row = *call.instruction;
  if (row.issuer == Scope::cta && role.warps != cta_warps) {
    throw error("T.{} waits for the whole CTA, but only the role '{}' gets here", row.name,
                role.name)
        .with_fix("move it out of the role, or use T.ptx.bar.sync(id, {})",
                  role.warps * kWarpThreads);
  }
  if (row.issuer == Scope::warpgroup && role.warps % kWarpgroupWarps != 0) {
    throw error("T.{} takes whole warpgroups, but the role '{}' has {} warps", row.name, role.name,
                role.warps)
        .with_fix("give the role a multiple of {} warps", kWarpgroupWarps);
  }
}

}  // namespace

void check_collectives(Kernel& kernel, const Target& /*target*/) {
  for (const Stmt& top : kernel.body) {
    const auto* role = top.as<Role>();
    if (role == nullptr) continue;
    walk(role->body, [&](const Stmt& stmt) {
      if (const auto* call = stmt.as<Call>()) {
        located(stmt->location, [&] { check(*call, *role, kernel.threads() / kWarpThreads); });
      }
    });
  }
}

}  // namespace ww::compiler
