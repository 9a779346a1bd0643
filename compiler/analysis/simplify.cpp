#include "compiler/analysis/simplify.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

// constant + the sum of factor * atom, modulo the width of `type`.
struct Sum {
  struct Term {
    Expr atom;
    int64_t factor = 1;
  };

  Type type;
  std::vector<Term> terms;
  int64_t constant = 0;

  // Signed even for unsigned types, so that `a - b` stays a subtraction.
  int64_t reduced(uint64_t value) const {
    const int spare = 64 - type.bits();
    return static_cast<int64_t>(value << spare) >> spare;
  }
  int64_t times(int64_t a, int64_t b) const { return reduced(static_cast<uint64_t>(a) * b); }
  int64_t plus(int64_t a, int64_t b) const { return reduced(static_cast<uint64_t>(a) + b); }

  // Whether `add` may take it apart.
  static bool may_split(const Expr& expr) {
    const auto* operation = expr.as<Apply>();
    if (operation == nullptr) return expr.constant().has_value();
    return operation->op <= Op::multiply || operation->op == Op::negate;
  }

  // Adds `factor * expr`, handing whatever is not linear to `add_leaf`.
  void add(const Expr& expr, int64_t factor, const auto& add_leaf) {
    const auto* operation = expr.as<Apply>();
    const Op op = operation != nullptr ? operation->op : Op::cast;
    const Exprs& operands = children(expr);
    if (const auto value = expr.constant()) {
      constant = plus(constant, times(*value, factor));
    } else if (op == Op::add || op == Op::subtract) {
      add(operands[0], factor, add_leaf);
      add(operands[1], op == Op::add ? factor : times(factor, -1), add_leaf);
    } else if (op == Op::negate) {
      add(operands[0], times(factor, -1), add_leaf);
    } else if (op == Op::multiply && operands[1].constant()) {
      add(operands[0], times(factor, *operands[1].constant()), add_leaf);
    } else if (op == Op::multiply && operands[0].constant()) {
      add(operands[1], times(factor, *operands[0].constant()), add_leaf);
    } else {
      add_leaf(expr, factor);
    }
  }

  void add(const Expr& expr, int64_t factor) {
    add(expr, factor, [&](const Expr& atom, int64_t scale) {
      auto like =
          std::ranges::find_if(terms, [&](const Term& term) { return equal(term.atom, atom); });
      if (like == terms.end()) like = terms.insert(like, {atom, 0});
      like->factor = plus(like->factor, scale);
      if (like->factor == 0) terms.erase(like);
    });
  }

  static Sum of(const Expr& expr) {
    Sum sum{expr.type()};
    sum.add(expr, 1);
    return sum;
  }

  // Additions, then subtractions, then the constant, where an instruction's offset can take it.
  Expr expr() const {
    const auto number = [&](int64_t value) { return compiler::constant(type, value); };
    const bool has_additions =
        std::ranges::any_of(terms, [](const Term& t) { return t.factor > 0; });
    const auto scaled = [&](const Expr& atom, int64_t factor) {
      return factor == 1 ? atom : atom * number(factor);
    };
    Expr total = has_additions ? Expr() : number(constant);
    for (const auto& [atom, factor] : terms) {
      if (factor > 0) total = total ? total + scaled(atom, factor) : scaled(atom, factor);
    }
    for (const auto& [atom, factor] : terms) {
      if (factor < 0) total = total - scaled(atom, times(factor, -1));
    }
    if (!has_additions || constant == 0) return total;
    return constant < 0 ? total - number(times(constant, -1)) : total + number(constant);
  }
};

// Divides by a constant: the `y` and `c` of `y // c` or `y % c`.
struct ByConstant {
  Expr dividend;
  int64_t divisor = 0;
};

std::optional<ByConstant> by_constant(const Expr& expr, Op op) {
  const Apply* operation = match(expr, op);
  if (operation == nullptr || operation->operands[1].constant().value_or(0) <= 0) {
    return std::nullopt;
  }
  return ByConstant{operation->operands[0], *operation->operands[1].constant()};
}

bool is_power_of_two(int64_t value) {
  return value > 0 && std::has_single_bit(static_cast<uint64_t>(value));
}

Split split_sum(const Expr& expr, int64_t step) {
  const Sum sum = Sum::of(expr);
  Sum quotient{sum.type, {}, static_cast<int64_t>(floor_div(sum.constant, step))};
  Sum rest{sum.type};
  for (const auto& [atom, factor] : sum.terms) {
    if (factor % step == 0) {
      quotient.terms.push_back({atom, factor / step});
    } else {
      rest.terms.push_back({atom, factor});
    }
  }
  return {quotient.expr(), rest.expr(),
          static_cast<int64_t>(sum.constant - Wide{quotient.constant} * step)};
}

bool is_plain_element(const Expr& expr) {
  const auto* read = expr.as<Load>();
  return read != nullptr && read->indices.size() == 1 && read->indices[0].constant();
}

class Simplifier {
 public:
  explicit Simplifier(const Analyzer& known) : known_(known) {}

  Expr simplify(const Expr& expr) const {
    if (expr.constant() || is_plain_element(expr)) return expr;
    if (!expr.type().is_integer() || !expr.as<Apply>()) return atom(expr);
    Sum sum{expr.type()};
    sum.add(expr, 1, [&](const Expr& leaf, int64_t factor) { sum.add(atom(leaf), factor); });
    while (sum.terms.size() > 1 && recombine(sum)) {
    }
    return decided(sum.expr());
  }

 private:
  Expr decided(const Expr& expr) const {
    if (expr.constant() || expr.as<Load>() || !(expr.type().is_integer() || expr.type().is_bool()))
      return expr;
    const Facts facts = known_.facts(expr);
    return facts.is_constant() ? constant(expr.type(), static_cast<int64_t>(facts.least)) : expr;
  }

  Expr atom(const Expr& expr) const {
    if (children(expr).empty()) return decided(known_.resolved(expr));
    Exprs operands = children(expr);
    for (Expr& operand : operands) operand = simplify(operand);
    if (!expr.as<Apply>()) return rebuilt(expr, std::move(operands));

    // What the builder would refuse in source may stand here under a test that rules it out.
    const Op op = expr.as<Apply>()->op;
    if (is_division(op) && operands[1].constant() == 0) return operands[1];
    if (is_shift(op) && operands[1].constant().value_or(0) < 0) operands[1] = integer(64);
    if (op == Op::select && equal(operands[1], operands[2])) return operands[1];

    const Expr result = rebuilt(expr, std::move(operands));
    const Apply* operation = match(result, op);
    if (operation == nullptr || !operation->operands[0].type().is_integer()) return decided(result);
    return decided(rewritten(result, op, operation->operands.front(), operation->operands.back()));
  }

  // `expr` is `a op b`, or `op a`, on simplified integers.
  Expr rewritten(const Expr& expr, Op op, const Expr& a, const Expr& b) const {
    const int64_t c = b.constant().value_or(0);
    const bool shifts = c > 0 && c < a.type().bits() - 1;
    switch (op) {
      case Op::floor_div: return c > 0 ? quotient(a, c) : expr;
      case Op::floor_mod: return c > 0 ? remainder(a, c) : expr;
      case Op::ceil_div: return c > 0 && known_.facts(a).is_multiple_of(c) ? quotient(a, c) : expr;
      case Op::shift_left: return shifts ? a * (int64_t{1} << c) : expr;
      case Op::shift_right: return shifts ? quotient(a, int64_t{1} << c) : expr;
      case Op::within: {
        const Facts index = known_.facts(a);
        return index.is_nonnegative() && index.most < known_.facts(b).least ? a : expr;
      }
      case Op::bit_and: return (known_.facts(a).ones & ~c) == 0 && b.constant() ? a : expr;
      case Op::bit_or:
      case Op::bit_xor: return merged(expr, op, a, b);
      case Op::min:
      case Op::max: {
        const Facts gap = difference(a, b);
        if (gap.most > 0 && gap.least < 0) return expr;
        return (gap.most <= 0) == (op == Op::min) ? a : b;
      }
      case Op::equal:
      case Op::not_equal:
      case Op::less:
      case Op::less_equal: {
        const Facts answer = apply(op, kInt64, difference(a, b), Facts::exactly(kInt64, 0));
        return answer.is_constant() ? boolean(answer.least != 0) : expr;
      }
      case Op::cast: {
        const Apply* inner = match(a, Op::cast);
        const bool kept_value = inner != nullptr && inner->operands[0].type().is_integer() &&
                                known_.facts(inner->operands[0]).fits(a.type());
        return kept_value ? cast(expr.type(), inner->operands[0]) : expr;
      }
      default: return expr;
    }
  }

  // The true a - b, without wrapping.
  Facts difference(const Expr& a, const Expr& b) const {
    const Facts left = known_.facts(a);
    const Facts right = known_.facts(b);
    const Facts bounds{left.least - right.most, left.most - right.least};
    const Expr cancelled = Sum::of(a - b).expr();
    if (cancelled.constant() == 0) return Facts::exactly(kInt64, 0);
    return bounds.fits(a.type()) ? bounds.both(known_.facts(cancelled)) : bounds;
  }

  // Bits that cannot meet are added, since a sum can cancel and can join an address's offset.
  Expr merged(const Expr& expr, Op op, const Expr& a, const Expr& b) const {
    const uint64_t ones = known_.facts(a).ones;
    if ((ones & known_.facts(b).ones) == 0) return a + b;
    const auto bits = static_cast<uint64_t>(b.constant().value_or(0));
    if ((bits & ~ones) == 0) return expr;
    const auto number = [&](uint64_t value) {
      return constant(a.type(), static_cast<int64_t>(value));
    };
    return apply(op, {a, number(bits & ones)}) + number(bits & ~ones);
  }

  // `x` as `step * high + low` with no overflow, if that splits anything off.
  struct Parts {
    Expr high;
    Expr low;
  };
  std::optional<Parts> parts(const Expr& x, int64_t step, bool may_wrap = false) const {
    if (!Sum::may_split(x) && step > 1) return std::nullopt;
    const auto [high, rest, offset] = split_sum(x, step);
    if (high.constant() == 0) return std::nullopt;
    const Expr low = rest + constant(x.type(), offset);
    const Facts upper = known_.facts(high);
    const Facts lower = known_.facts(low);
    // The first test keeps the products in the second within a Wide.
    const bool is_exact =
        step < (int64_t{1} << 60) &&
        Facts{upper.least * step + lower.least, upper.most * step + lower.most}.fits(x.type());
    return is_exact || may_wrap ? std::optional(Parts{high, low}) : std::nullopt;
  }

  // The same, for the largest proper divisor of `c` that leaves 0 <= low < divisor.
  std::optional<std::pair<Parts, int64_t>> common_factor(const Expr& x, int64_t c) const {
    std::optional<std::pair<Parts, int64_t>> best;
    for (const Sum::Term& term : Sum::of(x).terms) {
      const int64_t factor = term.factor > 0 ? std::gcd(term.factor, c) : 1;
      if (factor == 1 || factor == c || (best && factor <= best->second)) continue;
      const auto found = parts(x, factor);
      if (found && within_one_step(found->low, factor) == 0) best.emplace(*found, factor);
    }
    return best;
  }

  // x // c, if that is a constant.
  std::optional<int64_t> within_one_step(const Expr& x, int64_t c) const {
    const Facts facts = known_.facts(x);
    const Wide step = floor_div(facts.least, c);
    if (step != floor_div(facts.most, c)) return std::nullopt;
    return static_cast<int64_t>(step);
  }

  Expr quotient(const Expr& x, int64_t c) const {
    if (c == 1) return x;
    if (const auto step = within_one_step(x, c)) return constant(x.type(), *step);
    if (const auto found = parts(x, c)) return found->high + quotient(found->low, c);
    if (const auto found = common_factor(x, c)) {
      return quotient(found->first.high, c / found->second);
    }
    if (const auto inner = by_constant(x, Op::floor_div);
        inner && fits(x.type(), inner->divisor, c)) {
      return quotient(inner->dividend, inner->divisor * c);
    }
    if (const auto inner = by_constant(x, Op::floor_mod); inner && inner->divisor % c == 0) {
      return remainder(quotient(inner->dividend, c), inner->divisor / c);
    }
    return x / c;
  }

  Expr remainder(const Expr& x, int64_t c) const {
    if (known_.facts(x).is_multiple_of(c)) return constant(x.type(), 0);
    if (const auto step = within_one_step(x, c)) return x - constant(x.type(), *step) * c;
    if (const auto found = parts(x, c, is_power_of_two(c))) return remainder(found->low, c);
    if (const auto found = common_factor(x, c)) {
      const auto& [high, low] = found->first;
      return remainder(high, c / found->second) * found->second + low;
    }
    if (const auto inner = by_constant(x, Op::floor_mod); inner && inner->divisor % c == 0) {
      return remainder(inner->dividend, c);
    }
    return x % c;
  }

  static bool fits(Type type, int64_t a, int64_t b) {
    return Wide{a} * b <= std::min(Facts::any(type).most, Facts::any(kInt64).most);
  }

  // Joins one pair of digits: (y // c) * c + y % c is y, and (y // c % d) * c + y % c is y % (c *
  // d).
  bool recombine(Sum& sum) const {
    const std::vector<Sum::Term> terms = sum.terms;
    for (const auto& [low, factor] : terms) {
      const auto digit = by_constant(low, Op::floor_mod);
      if (!digit) continue;
      const auto& [y, c] = *digit;
      for (const auto& [high, high_factor] : terms) {
        if (high_factor != sum.times(factor, c)) continue;
        const Expr above = quotient(y, c);
        const auto next = by_constant(high, Op::floor_mod);
        const bool wraps = next && equal(next->dividend, above) && fits(sum.type, c, next->divisor);
        if (!wraps && !equal(high, above)) continue;
        sum.add(low, sum.times(factor, -1));
        sum.add(high, sum.times(high_factor, -1));
        sum.add(wraps ? remainder(y, c * next->divisor) : y, factor);
        return true;
      }
    }
    return false;
  }

  const Analyzer& known_;
};

}  // namespace

Expr simplify(const Expr& expr, const Analyzer& known) { return Simplifier(known).simplify(expr); }

std::optional<int64_t> constant_value(const Expr& expr, const Analyzer& known) {
  if (const auto value = expr.constant()) return value;
  return simplify(known.expanded(expr), known).constant();
}

Split split(const Expr& sum, int64_t step, const Analyzer& known) {
  return split_sum(simplify(sum, known), step);
}

Expr exact_quotient(const Expr& multiple, int64_t step, const Analyzer& known) {
  const auto [quotient, rest, offset] = split(multiple, step, known);
  return quotient + (rest + offset) / step;
}

}  // namespace ww::compiler
