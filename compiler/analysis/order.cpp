#include "compiler/analysis/order.h"

#include <algorithm>
#include <numeric>

#include "compiler/analysis/simplify.h"

namespace ww::compiler {
namespace {

// These keep every product within a Wide, and the search short.
constexpr Wide kLargestFactor = Wide{1} << 24;
constexpr Wide kLargestConstant = Wide{1} << 90;
constexpr int kMostSteps = 3;
constexpr int kMostTries = 64;

// constant + the sum of factor * atom, in integers that never wrap.
struct Linear {
  struct Term {
    Expr atom;
    Wide factor = 0;
  };
  std::vector<Term> terms;
  Wide constant = 0;

  Wide factor_of(const Expr& atom) const {
    const auto found =
        std::ranges::find_if(terms, [&](const Term& term) { return equal(term.atom, atom); });
    return found != terms.end() ? found->factor : 0;
  }

  Linear plus(const Linear& other, Wide scale) const {
    Linear sum{terms, constant + other.constant * scale};
    for (const Term& added : other.terms) {
      const Wide factor = factor_of(added.atom) + added.factor * scale;
      std::erase_if(sum.terms, [&](const Term& term) { return equal(term.atom, added.atom); });
      if (factor != 0) sum.terms.push_back({added.atom, factor});
    }
    return sum;
  }

  bool is_small() const {
    const auto within = [](Wide value, Wide limit) { return -limit <= value && value <= limit; };
    return within(constant, kLargestConstant) && std::ranges::all_of(terms, [&](const Term& term) {
             return within(term.factor, kLargestFactor);
           });
  }
};

class Prover {
 public:
  explicit Prover(const Analyzer& known) : known_(known) {}

  // Never more than b - a - gap.
  Linear slack(const Expr& a, int64_t gap, const Expr& b) const {
    return bound(b, false).plus(bound(a, true), -1).plus({{}, gap}, -1);
  }

  // Cancels a term that pulls `form` down against something that bounds it, until ranges decide.
  bool is_nonnegative(const Linear& form, int steps = kMostSteps) {
    if (!form.is_small() || ++tries_ > kMostTries) return false;
    if (range_of(form).least >= 0) return true;
    for (const auto& [atom, factor] : form.terms) {
      if (factor > 0 || steps == 0) continue;
      for (const Linear& fact : facts_about(atom)) {
        const Wide weight = -fact.factor_of(atom);
        if (weight <= 0 || !fact.is_small()) continue;
        if (is_nonnegative(Linear().plus(form, weight).plus(fact, factor), steps - 1)) return true;
      }
    }
    return false;
  }

 private:
  Facts range_of(const Linear& form) const {
    Facts range{form.constant, form.constant};
    for (const auto& [atom, factor] : form.terms) {
      const Facts own = known_.facts(atom);
      range.least += factor * (factor > 0 ? own.least : own.most);
      range.most += factor * (factor > 0 ? own.most : own.least);
    }
    return range;
  }

  // Equal to `expr` but for wrapping.
  Linear taken_apart(const Expr& expr) const {
    if (expr.constant()) return {{}, known_.facts(expr).least};
    const Exprs& parts = children(expr);
    Linear form{{{expr, 1}}};
    if (match(expr, Op::add) || match(expr, Op::subtract)) {
      form = taken_apart(parts[0]).plus(taken_apart(parts[1]), match(expr, Op::add) ? 1 : -1);
    } else if (match(expr, Op::multiply) && parts[1].constant()) {
      const Linear scale{{{expr, *parts[1].constant()}}};
      if (scale.is_small()) form = Linear().plus(taken_apart(parts[0]), *parts[1].constant());
    } else if (match(expr, Op::cast) && parts[0].type().is_integer()) {
      const Linear inner = taken_apart(parts[0]);
      if (range_of(inner).fits(parts[0].type())) form = inner;
    }
    return form.is_small() ? form : Linear{{{expr, 1}}};
  }

  // A sum that wraps past its type's end becomes smaller, so it still bounds its value from above.
  Linear bound(const Expr& expr, bool from_above) const {
    const Expr plain = simplify(known_.expanded(expr), known_);
    Linear form = taken_apart(plain);
    const Facts range = range_of(form);
    const Facts limits = Facts::any(plain.type());
    const bool holds = from_above ? range.least >= limits.least : range.most <= limits.most;
    return holds ? form : Linear{{{plain, 1}}};
  }

  // Forms that are never negative.
  std::vector<Linear> facts_about(const Expr& atom) const {
    std::vector<Linear> facts;
    const Linear itself{{{atom, 1}}};
    const Exprs& parts = children(atom);
    if (match(atom, Op::floor_div) && parts[1].constant() > 0) {
      facts.push_back(bound(parts[0], true).plus(itself, -*parts[1].constant()));
    }
    if (match(atom, Op::min)) {
      for (const Expr& part : parts) facts.push_back(bound(part, true).plus(itself, -1));
    }
    for (const auto& [lesser, greater, gap] : known_.orderings(atom)) {
      // Two multiples of a number that differ at all differ by that number.
      const Wide step = std::gcd(known_.facts(lesser).multiple, known_.facts(greater).multiple);
      facts.push_back(bound(greater, true).plus(bound(lesser, false), -1).plus({{}, step}, -gap));
    }
    return facts;
  }

  const Analyzer& known_;
  int tries_ = 0;
};

}  // namespace

bool is_at_most(const Expr& a, int64_t gap, const Expr& b, const Analyzer& known) {
  const Facts left = known.facts(a);
  const Facts right = known.facts(b);
  if (left.most + gap <= right.least) return true;
  if (left.least + gap > right.most) return false;
  Prover prover(known);
  return prover.is_nonnegative(prover.slack(a, gap, b));
}

}  // namespace ww::compiler
