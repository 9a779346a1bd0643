#include "compiler/analysis/order.h"

#include "compiler/ir/walk.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/compiler/random.h"

namespace ww::compiler {
namespace {

TEST_CASE("a block of a loop over whole blocks ends within the size") {
  const Expr n = variable("n", kInt32);
  const Expr k = variable("k", kInt32);
  Analyzer known;
  known.bind(n, Facts::between(0, INT32_MAX));
  known.bind(Stmt(For{k, integer(0), apply(Op::ceil_div, {n, integer(64)}), integer(1)}, {}));
  CHECK_FALSE(is_at_most(k * 64, 64, n, known));
  known.assume(apply(Op::equal, {n % 64, integer(0)}));
  CHECK(is_at_most(k * 64, 64, n, known));
  CHECK_FALSE(is_at_most(k * 64, 65, n, known));
}

TEST_CASE("an order that is proved holds for all values, even those that wrap") {
  Random random(1);
  const auto below = [&](int limit) { return random.between(0, limit - 1); };
  const Exprs names{variable("i", DType::int8), variable("n", DType::int8)};
  const auto any_sum = [&](const Expr& name) {
    const Expr base = below(3) == 0 ? name / (2 + below(3)) : name;
    return base * (1 + below(2) * below(4)) + below(2) * (below(9) - 4);
  };
  const auto value_at = [&](const Expr& expr, int64_t i, int64_t n) {
    return *rewrite(expr, [&](const Expr& node) {
              return node.as<Variable>() ? constant(node.type(), node.same_as(names[0]) ? i : n)
                                         : node;
            }).constant();
  };
  int proved = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const int64_t least = below(2) * -128;
    const int64_t most = below(2) == 0 ? 30 : 127;
    Analyzer known;
    for (const Expr& name : names) known.bind(name, Facts::between(least, most));
    const Expr premise = any_sum(names[0]) < any_sum(names[1]);
    const Expr a = any_sum(names[0]);
    const Expr b = any_sum(names[1]);
    const int64_t gap = below(4);
    known.assume(premise);
    if (!is_at_most(a, gap, b, known)) continue;
    ++proved;
    for (int sample = 0; sample < 2000; ++sample) {
      const int64_t i = least + below(static_cast<int>(most - least + 1));
      const int64_t n = least + below(static_cast<int>(most - least + 1));
      if (value_at(premise, i, n) != 0) REQUIRE(value_at(a, i, n) + gap <= value_at(b, i, n));
    }
  }
  CHECK(proved > 20);
}

}  // namespace
}  // namespace ww::compiler
