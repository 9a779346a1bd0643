// Gives each role its own warps, and each warpgroup its registers.
//
// Before: roles are neighbours at the top level, in the order of their warps.
// After:  no Role remains; each body sits under a warp-uniform test. ptxas honours setmaxnreg only
//         in the arms of one such chain, and only if it knows the registers at entry. On a target
//         without it, all roles have the same registers.
//
//   role loader(warps=1, registers=40): A     if warp < 4:
//   role math(warps=8, registers=232):  B         setmaxnreg(40)
//                                         =>      if warp < 1: A
//                                             else:
//                                                 setmaxnreg(232); B
#include <algorithm>

#include "compiler/analysis/registers.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// A run of warps that starts where the one before it ended.
struct Arm {
  int end = 0;
  Block body;
};

// The roles that share some warpgroups, and so a register budget.
struct Crew {
  int first = 0;
  int end = 0;
  int registers = 0;
  std::vector<Stmt> roles;
};

Block chain(std::span<const Arm> arms, const Location& location) {
  if (arms.size() == 1) return arms[0].body;
  const Expr is_first = special(Special::warp_rank) < arms[0].end;
  return {Stmt(If{is_first, arms[0].body, chain(arms.subspan(1), location)}, location)};
}

std::vector<Crew> crews_of(std::span<const Stmt> roles, int cta_warps) {
  std::vector<Crew> crews;
  for (const Stmt& stmt : roles) {
    const Role& role = *stmt.as<Role>();
    if (crews.empty() || role.first_warp >= crews.back().end) {
      crews.push_back({role.first_warp, 0, role.registers});
    }
    Crew& crew = crews.back();
    if (role.registers != crew.registers) {
      throw error("the roles '{}' and '{}' share a warpgroup, but not its register budget",
                  crew.roles[0].as<Role>()->name, role.name)
          .with_fix("give both the same registers=")
          .at(stmt->location);
    }
    const int warpgroups = (role.first_warp + role.warps + kWarpgroupWarps - 1) / kWarpgroupWarps;
    crew.end = std::min(warpgroups * kWarpgroupWarps, cta_warps);
    crew.roles.push_back(stmt);
  }
  return crews;
}

// The launch gives every thread the same count, and the roles trade from there.
void check_budgets(const Kernel& kernel, const std::vector<Crew>& crews, int entry) {
  int asked = 0;
  for (const Crew& crew : crews) {
    asked +=
        (crew.registers != 0 ? crew.registers : entry) * (crew.end - crew.first) * kWarpThreads;
  }
  if (asked > entry * kernel.threads()) {
    throw error(
        "the roles ask for {} registers in all, but {} threads enter with {} each, which is {}",
        asked, kernel.threads(), entry, entry * kernel.threads())
        .with_fix("lower a role's registers=, or setmaxnreg will wait for ever")
        .at(crews.back().roles.back()->location);
  }
}

Block lower_crew(const Crew& crew, int entry) {
  std::vector<Arm> arms;
  for (const Stmt& stmt : crew.roles) {
    const Role& role = *stmt.as<Role>();
    arms.push_back({role.first_warp + role.warps, role.body});
  }
  if (arms.back().end < crew.end) arms.push_back({crew.end, {}});
  Builder code;
  code.location = crew.roles[0]->location;
  if (crew.registers != 0 && crew.registers != entry) {
    code.call("ptx.setmaxnreg", {{boolean(crew.registers > entry), integer(crew.registers)}});
  }
  code.emit_all(chain(arms, code.location));
  return code.close();
}

}  // namespace

void lower_roles(Kernel& kernel, const Target& target) {
  Block& body = kernel.body;
  const auto is_role = [](const Stmt& stmt) { return stmt.as<Role>() != nullptr; };
  const auto first = std::ranges::find_if(body, is_role);
  const auto last = std::find_if_not(first, body.end(), is_role);
  if (first == last) return;

  std::vector<Crew> crews = crews_of({first, last}, kernel.threads() / kWarpThreads);
  if (!target.has(Feature::register_budgets)) {
    for (Crew& crew : crews) crew.registers = 0;
  }
  if (std::ranges::any_of(crews, &Crew::registers)) {
    kernel.max_registers = entry_registers(kernel, target);
    check_budgets(kernel, crews, kernel.max_registers);
  }
  std::vector<Arm> arms;
  for (const Crew& crew : crews) {
    arms.push_back({crew.end, lower_crew(crew, kernel.max_registers)});
    for (const Stmt& stmt : crew.roles) {
      const Role& role = *stmt.as<Role>();
      kernel.roles.push_back({role.name, role.first_warp, role.warps});
    }
  }
  const Block lowered = chain(arms, (*first)->location);
  body.insert(body.erase(first, last), lowered.begin(), lowered.end());
}

}  // namespace ww::compiler
