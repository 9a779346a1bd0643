// Works out once, on entry, each integer that depends only on where shared memory starts. Those are
// the origins of matrix descriptors, which LLVM and ptxas would otherwise rebuild on every trip.
//
// Before: shared memory is planned.
//
//   for k in range(n):                      origin: T.let = T.reinterpret("uint32", base + 64) >> 4
//       x: T.let = address(a) >> 4    =>    for k in range(n):
//       use(x + k)                              use(origin + k)
#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// `value` in terms of the start of shared memory, or nothing if it depends on anything else.
Expr from_shared_base(const Expr& value, const Analyzer& known) {
  bool is_fixed = true;
  const Expr changed = rewrite(value, [&](const Expr& node) {
    if (node.as<Address>() && node.type() == Type::pointer(Space::shared)) {
      const Expr offset = known.storage(node).byte_offset;
      if (const auto bytes = offset ? constant_value(offset, known) : std::nullopt) {
        return apply(Op::offset, {special(Special::shared_base), integer(*bytes)});
      }
    }
    is_fixed &= node.constant() || (node.as<Apply>() && !is_division(node.as<Apply>()->op));
    return node;
  });
  return is_fixed ? changed : Expr();
}

}  // namespace

void hoist_descriptors(Kernel& kernel, const Target& /*target*/) {
  Block hoisted;
  const Block body = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    const auto* let = stmt.as<Let>();
    const bool is_candidate = let && let->value.type() == kUInt32 && let->value.as<Apply>();
    const Expr value = is_candidate ? from_shared_base(let->value, context.known()) : Expr();
    if (!value) return context.emit(stmt);
    auto found = std::ranges::find_if(
        hoisted, [&](const Stmt& earlier) { return equal(earlier.as<Let>()->value, value); });
    if (found == hoisted.end()) {
      const Expr name = variable(let->variable.as<Variable>()->name, kUInt32);
      found = hoisted.emplace(found, Let{name, value}, stmt->location);
    }
    context.emit(Stmt(Let{let->variable, bound_variable(*found)}, stmt->location));
  });
  append(hoisted, body);
  kernel.body = without_aliases(hoisted);
}

}  // namespace ww::compiler
