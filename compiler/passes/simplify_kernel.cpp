// Expands unrolled loops, simplifies every expression, decides the branches that can be decided,
// and drops the names that nothing uses.
//
// After: no loop is Unroll::expanded, and no condition is a constant.
//
//   for i in T.unroll(2):        =>   x[0] = 0
//       if i == 0: x[i] = 0           x[1] = 8
//       else:      x[i] = 8 * i
#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// About eighty times our largest kernel.
constexpr int64_t kMaxStatements = 200'000;

void expand(const For& loop, const Location& location, Context& context) {
  const auto begin = constant_value(loop.begin, context.known());
  const auto end = constant_value(loop.end, context.known());
  const auto step = constant_value(loop.step, context.known());
  if (!begin || !end || step.value_or(0) == 0) {
    throw error("an unrolled loop's bounds must be constants, and its step not zero")
        .with_fix("loop with range, or make the bound a T.constexpr");
  }
  for (Wide i = *begin; *step > 0 ? i < *end : i > *end; i += *step) {
    const Expr index = constant(loop.variable.type(), static_cast<int64_t>(i));
    context.visit({Stmt(Let{loop.variable, index}, location)});
    context.visit(loop.body);
  }
}

bool is_to_expand(const For& loop) {
  if (loop.unroll != Unroll::hinted) return loop.unroll == Unroll::expanded;
  bool jumps = false;
  walk(loop.body, [&](const Stmt& stmt) { jumps |= stmt.as<Jump>() != nullptr; });
  return !jumps && loop.begin.constant() && loop.end.constant() && loop.step.constant();
}

void simplify_statement(const Stmt& original, Context& context) {
  const Stmt stmt =
      map_exprs(original, [&](const Expr& expr) { return simplify(expr, context.known()); });
  if (const auto* branch = stmt.as<If>(); branch && branch->condition.constant()) {
    context.visit(branch->condition.constant() != 0 ? branch->then : branch->otherwise);
  } else if (const auto* loop = stmt.as<For>(); loop && is_to_expand(*loop)) {
    expand(*loop, stmt->location, context);
  } else if (loop != nullptr && loop->step.constant() == 0) {
    throw error("the step of a loop cannot be zero");
  } else if (const auto* check = stmt.as<Assert>(); !check || check->condition.constant() != 1) {
    context.emit(stmt);
  }
}

// Goes backwards, so that `used` holds the names that what follows still needs.
Block without_unused(const Block& block, std::unordered_set<const void*>& used) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const void* bound = stmt->as<Let>() ? static_cast<const void*>(bound_variable(*stmt).get())
                                        : bound_buffer(*stmt).get();
    // Views of shared memory stay, since they name its parts in the simulator's reports.
    const bool names_shared = stmt->as<View>() && bound_buffer(*stmt)->space == Space::shared;
    if (bound != nullptr && used.erase(bound) == 0 && !names_shared) continue;
    const Stmt pruned =
        map_blocks(*stmt, [&](const Block& inner) { return without_unused(inner, used); });
    if (const auto* branch = pruned.as<If>();
        branch && branch->then.empty() && branch->otherwise.empty()) {
      continue;
    }
    for_each_use(
        pruned, [&](const Expr& variable) { used.insert(variable.get()); },
        [&](const Buffer& buffer) { used.insert(buffer.get()); });
    kept.push_back(pruned);
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

void simplify_kernel(Kernel& kernel, const Target& /*target*/) {
  int64_t statements = 0;
  const Block simplified = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    if (++statements > kMaxStatements) {
      throw error("the kernel unrolls to more than {} statements", kMaxStatements)
          .with_fix("loop with range instead of T.unroll");
    }
    simplify_statement(stmt, context);
  });
  std::unordered_set<const void*> used;
  kernel.body = without_aliases(without_unused(simplified, used));
}

}  // namespace ww::compiler
