// The simplifier and the facts that it rests on, against brute force.
#include "compiler/analysis/simplify.h"

#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/compiler/random.h"

namespace ww::compiler {
namespace {

struct Unknown {
  Expr variable;
  int64_t least = 0;
  int64_t most = 0;
  int64_t step = 1;
  int64_t value = 0;
};

// Nothing where the expression divides by zero.
std::optional<int64_t> value_of(const Expr& expr, const std::vector<Unknown>& unknowns) {
  if (expr.constant()) return expr.constant();
  for (const Unknown& unknown : unknowns) {
    if (unknown.variable.same_as(expr)) return unknown.value;
  }
  const auto& [op, operands] = *expr.as<Apply>();
  const auto a = value_of(operands.front(), unknowns);
  if (!a) return std::nullopt;
  switch (op) {
    case Op::select: return value_of(operands[*a != 0 ? 1 : 2], unknowns);
    case Op::logical_and: return *a != 0 ? value_of(operands[1], unknowns) : 0;
    case Op::logical_or: return *a != 0 ? 1 : value_of(operands[1], unknowns);
    case Op::logical_not: return *a == 0;
    case Op::cast: return wrap(expr.type(), *a);
    default: break;
  }
  const auto b = operands.size() > 1 ? value_of(operands[1], unknowns) : a;
  return b ? evaluate(op, operands[0].type(), *a, *b) : std::nullopt;
}

class Generator {
 public:
  Generator(uint64_t seed, Type type) : random_(seed), type_(type) {
    const Facts limits = Facts::any(type).both(Facts::any(kInt64));
    for (const char* name : {"x", "y", "z"}) {
      Unknown unknown{variable(name, type), random_.among<int64_t>({0, 0, 0, -9, 5}),
                      random_.among<int64_t>({7, 31, 40, 127})};
      if (random_.one_in(5)) unknown.most = static_cast<int64_t>(limits.most);
      if (random_.one_in(9) || unknown.least < limits.least) {
        unknown.least = static_cast<int64_t>(limits.least);
      }
      if (unknown.least == 0) unknown.step = random_.among<int64_t>({1, 1, 2, 3, 4});
      Facts facts = Facts::between(unknown.least, unknown.most);
      facts.multiple = unknown.step;
      known.bind(unknown.variable, facts);
      unknowns.push_back(unknown);
    }
  }

  void draw_values() {
    for (Unknown& unknown : unknowns) {
      const int64_t near_edge = random_.one_in(2) ? unknown.least + random_.between(0, 2)
                                                  : unknown.most - random_.between(0, 2);
      unknown.value =
          (random_.one_in(3) ? near_edge : random_.between(unknown.least, unknown.most)) /
          unknown.step * unknown.step;
    }
  }

  Expr condition(int depth) {
    if (depth > 1 && random_.one_in(4)) {
      return apply(random_.among({Op::logical_and, Op::logical_or}),
                   {condition(depth - 1), apply(Op::logical_not, {condition(depth - 1)})});
    }
    return apply(random_.among({Op::less, Op::less_equal, Op::equal, Op::not_equal}),
                 {number(depth), random_.one_in(2) ? small() : number(depth)});
  }

  // Mostly the sums and divisions by constants that layouts make.
  Expr number(int depth) {
    if (depth == 0) return unknowns[random_.between(0, 2)].variable;
    const Expr a = number(depth - 1);
    switch (random_.between(0, 11)) {
      case 0:
      case 1: return a * small() + number(depth - 1);
      case 2: return apply(random_.among({Op::add, Op::subtract, Op::multiply}), {a, small()});
      case 3:
      case 4:
      case 5: return apply(random_.among({Op::floor_div, Op::floor_mod}), {a, positive()});
      case 6: {
        const Expr c = positive();
        return (random_.one_in(2) ? a / c : a / c % positive()) * c + a % c;
      }
      case 7:
        return apply(
            random_.among({Op::bit_and, Op::bit_or, Op::bit_xor, Op::shift_left, Op::shift_right,
                           Op::ceil_div, Op::trunc_div, Op::trunc_mod, Op::min}),
            {a, positive()});
      case 8: return apply(random_.among({Op::negate, Op::bit_not, Op::abs}), {a});
      case 9:
        return cast(
            type_,
            cast(random_.among({DType::int8, DType::uint8, DType::int32, DType::uint64}), a));
      case 10: return select(condition(depth - 1), a, number(depth - 1));
      default:
        return apply(random_.among({Op::subtract, Op::multiply, Op::floor_div, Op::floor_mod,
                                    Op::ceil_div, Op::min, Op::max, Op::bit_and, Op::bit_or,
                                    Op::bit_xor, Op::shift_left, Op::shift_right}),
                     {a, number(depth - 1)});
    }
  }

  Analyzer known;
  std::vector<Unknown> unknowns;

 private:
  Expr positive() {
    return constant(type_, random_.among<int64_t>({1, 2, 2, 3, 4, 4, 6, 8, 8, 16, 32, 64}));
  }
  Expr small() { return random_.one_in(4) ? constant(type_, random_.between(-9, 9)) : positive(); }

  Random random_;
  Type type_;
};

bool describes(const Facts& facts, Type type, int64_t value) {
  const Wide exact = Facts::exactly(type, value).least;
  return exact >= facts.least && exact <= facts.most && (value & ~facts.ones) == 0 &&
         (facts.multiple == 0 ? exact == 0 : exact % facts.multiple == 0);
}

TEST_CASE("a simplified expression has the original's value, and the facts of both hold") {
  constexpr std::array kTypes{DType::int32,  DType::int32, DType::int8,  DType::uint8,
                              DType::uint32, DType::int64, DType::uint64};
  int shortened = 0;
  constexpr int kExpressions = 12'000;
  for (int seed = 0; seed < kExpressions; ++seed) {
    Generator generator(seed, kTypes[seed % kTypes.size()]);
    const Expr original = seed % 5 == 0 ? generator.condition(2) : generator.number(1 + seed % 4);
    const Expr assumed = seed % 3 == 0 ? generator.condition(seed % 2) : boolean(true);
    generator.known.assume(assumed);
    const Expr simplified = simplify(original, generator.known);
    shortened += simplified->size < original->size ? 1 : 0;
    const std::array facts{generator.known.facts(original), generator.known.facts(simplified)};
    for (int trial = 0; trial < 25; ++trial) {
      generator.draw_values();
      const auto expected = value_of(original, generator.unknowns);
      if (!expected || value_of(assumed, generator.unknowns) != 1) continue;
      if (simplified.type() == original.type() &&
          value_of(simplified, generator.unknowns) == expected &&
          describes(facts[0], original.type(), *expected) &&
          describes(facts[1], original.type(), *expected)) {
        continue;
      }
      const auto& u = generator.unknowns;
      FAIL(fmt::format("seed {}: {} became {} under {}, at {} x={} y={} z={}", seed,
                       to_source(original), to_source(simplified), to_source(assumed),
                       to_string(u[0].variable.type()), u[0].value, u[1].value, u[2].value));
    }
  }
  REQUIRE(shortened > kExpressions / 4);
}

TEST_CASE("the simplifier undoes what layouts do to indices") {
  const Expr lane = variable("lane", kInt32);
  const Expr warp = variable("warp", kInt32);
  const Expr x = variable("x", kInt32);
  Analyzer known;
  known.bind(lane, Facts::between(0, 31));
  known.bind(warp, Facts::between(0, 7));
  const auto simplified = [&](const Expr& expr) { return to_source(simplify(expr, known)); };

  CHECK(simplified((warp * 32 + lane) / 32) == "warp");
  CHECK(simplified((warp * 32 + lane) % 32) == "lane");
  CHECK(simplified(x / 8 * 8 + x % 8) == "x");
  CHECK(simplified(x / 4 % 8 * 4 + x % 4) == "x % 32");
  CHECK(simplified((lane * 8 + 3) % 64) == "lane % 8 * 8 + 3");
  CHECK(simplified((x + 1) * 64 - x * 64) == "64");
  CHECK(simplified((x * 64) | lane) == "x * 64 + lane");
  CHECK(simplified(lane < 32) == "T.bool(True)");
  CHECK(simplified(apply(Op::min, {lane + 1, lane})) == "lane");
}

TEST_CASE("the simplifier leaves alone what overflow would make wrong") {
  const Expr x = variable("x", kInt32);
  CHECK(to_source(simplify(x * 3 / 3)) == "x * 3 // 3");
  CHECK(to_source(simplify(x < x + 1)) == "x < x + 1");
}

}  // namespace
}  // namespace ww::compiler
