#include "compiler/passes/context.h"

#include <utility>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

// What holds in the first block of `stmt`. Only an If has a second, and there it is false.
Expr guard_of(const Stmt& stmt) {
  if (const auto* branch = stmt.as<If>()) return branch->condition;
  const auto* role = stmt.as<Role>();
  if (role == nullptr) return {};
  const auto within = [&](Special rank, int64_t scale) {
    return apply(Op::logical_and, {integer(role->first_warp * scale - 1) < special(rank),
                                   special(rank) < (role->first_warp + role->warps) * scale});
  };
  return apply(Op::logical_and,
               {within(Special::warp_rank, 1), within(Special::thread_rank, kWarpThreads)});
}

void walk_knowing(const Block& block, Analyzer& known, const Context::Visit& visit) {
  for (const Stmt& stmt : block) {
    located(stmt->location, [&] {
      visit(stmt, known);
      known.bind(stmt);
    });
    const Expr condition = guard_of(stmt);
    bool holds = true;
    for (const Block* inner : blocks_of(stmt)) {
      const size_t mark = known.mark();
      if (condition && !inner->empty()) known.assume(condition, holds);
      walk_knowing(*inner, known, visit);
      known.return_to(mark);
      holds = false;
    }
  }
}

}  // namespace

void Context::walk(const Kernel& kernel, const Visit& visit) {
  Analyzer known(kernel);
  walk_knowing(kernel.body, known, visit);
}

Block Context::rewrite(const Kernel& kernel, Change change) {
  return Context(kernel, std::move(change)).nested(kernel.body, {}, true);
}

void Context::visit(const Block& block) {
  for (const Stmt& stmt : block) located(stmt->location, [&] { change_(stmt, *this); });
}

Block Context::nested(const Block& block, const Expr& condition, bool holds) {
  const size_t mark = known_.mark();
  if (condition) known_.assume(condition, holds);
  Block outer = std::exchange(output_, {});
  visit(block);
  known_.return_to(mark);
  return std::exchange(output_, std::move(outer));
}

void Context::emit(const Stmt& stmt) {
  known_.bind(stmt);
  const Expr condition = guard_of(stmt);
  bool holds = true;
  Stmt changed = map_blocks(stmt, [&](const Block& block) {
    return nested(block, condition, std::exchange(holds, false));
  });
  output_.push_back(std::move(changed));
}

}  // namespace ww::compiler
