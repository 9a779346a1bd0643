// Refuses an instruction that needs more threads than can reach it, and changes nothing.
//
// Before: tile operations are lowered, and roles are not.
//
//   with T.role("loader"): T.cuda.cta_sync()      the other roles never arrive
//   if lane == 0: T.ptx.tcgen05.alloc(...)        the warp's other lanes never do
#include <algorithm>
#include <bitset>
#include <unordered_set>

#include "compiler/analysis/analyzer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// The threads that may reach a statement. A condition that depends on anything but the thread's
// index is taken to let every thread through, both ways.
struct Reach {
  std::bitset<kMaxThreads> threads;
  const Role* role = nullptr;
  Expr guard;  // the innermost condition that turned a thread away

  bool splits_a_warp(int cta_threads) const {
    for (int thread = 0; thread < cta_threads; ++thread) {
      if (threads[thread] != threads[thread - thread % kWarpThreads]) return true;
    }
    return false;
  }
};

class Checker {
 public:
  explicit Checker(const Kernel& kernel) : kernel_(kernel) {}

  void check(const Block& block, const Reach& reach) {
    for (const Stmt& stmt : block) {
      known_.bind(stmt);
      if (const auto* call = stmt.as<Call>()) located(stmt->location, [&] { check(*call, reach); });
      if (const auto* branch = stmt.as<If>()) {
        check(branch->then, narrowed(reach, branch->condition, true));
        if (!branch->otherwise.empty()) {
          check(branch->otherwise, narrowed(reach, branch->condition, false));
        }
      } else if (const auto* role = stmt.as<Role>()) {
        Reach own{{}, role};
        const int first = role->first_warp * kWarpThreads;
        for (int i = 0; i < role->warps * kWarpThreads; ++i) own.threads.set(first + i);
        check(role->body, own);
      } else {
        for (const Block* inner : blocks_of(stmt)) check(*inner, reach);
      }
    }
  }

 private:
  // The value of `expr` in one thread, if nothing else decides it. Any lane may stand for the
  // elected one.
  std::optional<int64_t> value_in(int thread, const Expr& expr) const {
    if (expr.constant()) return expr.constant();
    if (expr.as<Variable>() && elections_.contains(expr.get())) return thread % kWarpThreads == 0;
    if (const auto* which = expr.as<Special>()) {
      if (*which == Special::thread_rank) return thread;
      return *which == Special::warp_rank ? std::optional(thread / kWarpThreads) : std::nullopt;
    }
    const auto* operation = expr.as<Apply>();
    if (operation == nullptr || operation->op > Op::logical_not || operation->op == Op::select) {
      return std::nullopt;
    }
    const auto& [op, operands] = *operation;
    const auto a = value_in(thread, operands.front());
    if (op == Op::logical_not) return a ? std::optional(1 - *a) : std::nullopt;
    const auto b = value_in(thread, operands.back());
    if (is_lazy(op)) {
      const int64_t decisive = op == Op::logical_or ? 1 : 0;
      if (a == decisive || b == decisive) return decisive;
      return a ? b : std::nullopt;
    }
    return a && b ? evaluate(op, operands[0].type(), *a, *b) : std::nullopt;
  }

  // How many threads in a row have one value of `expr`.
  int threads_alike(const Expr& expr) const {
    const auto* which = expr.as<Special>();
    if (which ? *which == Special::thread_rank
              : expr.as<Variable>() && elections_.contains(expr.get()))
      return 1;
    int alike = which && *which == Special::warp_rank ? kWarpThreads : kernel_.threads();
    for (const Expr& part : children(expr)) alike = std::min(alike, threads_alike(part));
    return alike;
  }

  Reach narrowed(Reach reach, const Expr& condition, bool holds) const {
    const Expr test = known_.expanded(condition);
    const int alike = threads_alike(test);
    for (int first = 0; first < kernel_.threads(); first += alike) {
      if ((alike == 1 && !reach.threads[first]) || value_in(first, test) != (holds ? 0 : 1))
        continue;
      for (int thread = first; thread < std::min(first + alike, kernel_.threads()); ++thread) {
        if (reach.threads[thread]) reach.guard = condition;
        reach.threads[thread] = false;
      }
    }
    return reach;
  }

  void check(const Call& call, const Reach& reach) {
    const Instruction& row = *call.instruction;
    if (row.issuer == Scope::thread) return;
    if (row.name == "ptx.elect_sync") elections_.insert(call.result.get());
    if (reach.splits_a_warp(kernel_.threads())) {
      throw error("T.{} takes every lane of a warp, but `{}` lets only some get here", row.name,
                  to_source(reach.guard))
          .with_fix("move it out of that branch, or guard it by the warp and not by the thread");
    }
    if (reach.role == nullptr) return;
    const Role& role = *reach.role;
    if (row.issuer == Scope::cta && role.warps * kWarpThreads != kernel_.threads()) {
      throw error("T.{} waits for the whole CTA, but only the role '{}' gets here", row.name,
                  role.name)
          .with_fix("move it out of the role, or use T.ptx.bar.sync(T.cuda.alloc_barrier(), {})",
                    role.warps * kWarpThreads);
    }
    if (row.issuer == Scope::warpgroup && role.warps % kWarpgroupWarps != 0) {
      throw error("T.{} takes whole warpgroups, but the role '{}' has {} warps", row.name,
                  role.name, role.warps)
          .with_fix("give the role a multiple of {} warps", kWarpgroupWarps);
    }
  }

  const Kernel& kernel_;
  Analyzer known_;
  std::unordered_set<const ExprNode*> elections_;
};

}  // namespace

void check_collectives(Kernel& kernel, const Target& /*target*/) {
  Checker(kernel).check(kernel.body, {~std::bitset<kMaxThreads>()});
}

}  // namespace ww::compiler
