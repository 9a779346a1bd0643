// Divides as unsigned wherever neither operand can be negative. Rounding down then costs nothing,
// where in general it needs the remainder's sign.
//
//   for i in range(n): i % 3   =>   T.int32(T.uint32(i) % 3)
#include <bit>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

Expr cheapened(const Expr& expr, const Analyzer& known) {
  const auto* division = expr.as<Apply>();
  if (division == nullptr || !is_division(division->op) || !expr.type().is_integer() ||
      !is_signed(expr.type().dtype)) {
    return expr;
  }
  const Expr& a = division->operands[0];
  const Expr& b = division->operands[1];
  const bool is_a_shift = division->op <= Op::floor_mod &&
                          std::has_single_bit(static_cast<uint64_t>(b.constant().value_or(0)));
  const Facts both = known.facts(a).either(known.facts(b));
  if (is_a_shift || !both.is_nonnegative()) return expr;
  const Type type = both.fits(kUInt32) ? kUInt32 : kUInt64;
  return cast(expr.type(), apply(division->op, {cast(type, a), cast(type, b)}));
}

}  // namespace

void cheapen_division(Kernel& kernel, const Target& /*target*/) {
  kernel.body = Context::rewrite(kernel, [](const Stmt& stmt, Context& context) {
    context.emit(map_exprs(stmt, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) { return cheapened(node, context.known()); });
    }));
  });
}

}  // namespace ww::compiler
