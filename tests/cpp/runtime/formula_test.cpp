#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tests/cpp/catch.h"
#include "tests/cpp/runtime/formulas.h"

namespace ww::test {
namespace {

using Fault = Evaluated::Fault;

constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

Evaluated compute(Op op, int64_t a, int64_t b) {
  return evaluate(of(op, {number(a), number(b)}), {}, 1);
}

TEST_CASE("each division rounds its own way, whatever the signs") {
  for (int a = -9; a <= 9; ++a) {
    for (const int b : {-4, -3, -1, 1, 2, 5}) {
      const double exact = static_cast<double>(a) / b;
      CAPTURE(a, b);
      CHECK(compute(Op::floor_div, a, b).value == std::floor(exact));
      CHECK(compute(Op::ceil_div, a, b).value == std::ceil(exact));
      CHECK(compute(Op::trunc_div, a, b).value == std::trunc(exact));
      CHECK(compute(Op::floor_mod, a, b).value == a - b * std::floor(exact));
      CHECK(compute(Op::trunc_mod, a, b).value == a - b * std::trunc(exact));
    }
  }
}

TEST_CASE("a result is exact, or it is a fault") {
  CHECK(compute(Op::add, kMost, 1).fault == Fault::overflow);
  CHECK(compute(Op::subtract, kLeast, 1).fault == Fault::overflow);
  CHECK(compute(Op::multiply, int64_t{1} << 32, int64_t{1} << 31).fault == Fault::overflow);
  CHECK(compute(Op::floor_div, kLeast, -1).fault == Fault::overflow);
  CHECK(compute(Op::shift_left, 1, 63).fault == Fault::overflow);
  CHECK(compute(Op::shift_left, kLeast, 200).fault == Fault::overflow);
  CHECK(compute(Op::shift_left, 1, -1).fault == Fault::negative_shift);
  CHECK(compute(Op::floor_mod, 1, 0).fault == Fault::division_by_zero);

  CHECK(compute(Op::floor_mod, kLeast, -1).fault == Fault::none);
  CHECK(compute(Op::ceil_div, kMost, 2).value == int64_t{1} << 62);
  CHECK(compute(Op::shift_left, -1, 63).value == kLeast);
  CHECK(compute(Op::shift_right, -5, 200).value == -1);
}

TEST_CASE("a fault in the arm that is not chosen does not count") {
  const Formula n = Formula::symbol(0);
  const Formula guarded =
      of(Op::select, {n, of(Op::floor_div, {of(Op::sm_count, {}), n}), number(-1)});
  const auto at = [&](int64_t value) { return evaluate(guarded, {{Evaluated{value}}}, 132); };
  CHECK(at(2).value == 66);
  CHECK(at(0).value == -1);
  CHECK(at(0).fault == Fault::none);
}

TEST_CASE("a formula prints as Python with the parentheses that it needs") {
  const std::vector<std::string> names{"M", "N"};
  const Formula m = Formula::symbol(0);
  const Formula n = Formula::symbol(1);
  const Formula sum = of(Op::add, {m, number(127)});
  const Formula less = of(Op::less, {m, n});
  CHECK(to_string(of(Op::floor_div, {sum, number(128)}), names) == "(M + 127) // 128");
  CHECK(to_string(of(Op::subtract, {sum, sum}), names) == "M + 127 - (M + 127)");
  CHECK(to_string(of(Op::equal, {less, number(0)}), names) == "(M < N) == 0");
  CHECK(to_string(of(Op::min, {sum, of(Op::sm_count, {})}), names) == "min(M + 127, sm_count)");
  CHECK(to_string(of(Op::select, {less, m, sum}), names) == "M if M < N else M + 127");
}

TEST_CASE("a well-formed formula leaves one value and names known symbols") {
  CHECK(is_well_formed(of(Op::add, {Formula::symbol(0), number(1)}), 1));
  CHECK_FALSE(is_well_formed(Formula{}, 1));
  CHECK_FALSE(is_well_formed(Formula::symbol(1), 1));
  CHECK_FALSE(is_well_formed(Formula::symbol(-1), 1));
  CHECK_FALSE(is_well_formed(of(Op::add, {number(1)}), 0));
  CHECK_FALSE(is_well_formed(of(Op::add, {number(1), number(1), number(1)}), 0));
}

}  // namespace
}  // namespace ww::test
