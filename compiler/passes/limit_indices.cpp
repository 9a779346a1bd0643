// Has the host refuse a call at whose sizes an index into global memory could wrap.
//
// Before: variables that are assigned once are Lets.
// After:  the host asserts that such an index, and what is compared with a size, fits its type.
//
//   i = bx * 1000 + tx      =>   assert T.int64(T.ceildiv(n, 1000)) * 1000 <= 2**31
//   if i < n: x[i] = 0
//
// Sums and products that wrap on the way still end right, so only their result is bounded. What is
// under `%` or a mask, as a hash is, may wrap. If an index depends on data, its dimension must fit.
#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verify.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// The host evaluates each bound at every call.
constexpr int kLargestBound = 96;
// Of definitions that are followed, each within the one before.
constexpr int kDeepest = 256;

constexpr std::string_view kFix = "convert one of its terms with T.int64(...)";

// The bounds of a value that did not wrap, as int64s that the host knows. Either may be null.
struct Span {
  Expr least;
  Expr most;
};

// The conditions that hold at a statement, innermost first.
struct Guard {
  Expr condition;
  const Guard* outer = nullptr;
};

struct Use {
  Expr value;
  const Guard* guard = nullptr;
  Location location;
};

struct Limit {
  Expr value;
  int64_t most = 0;
  Use cause;
};

Expr wide(Wide value) { return constant(kInt64, static_cast<int64_t>(value)); }

Expr combined(Op op, const Expr& a, const Expr& b) {
  if (!a || !b || a->size + b->size > kLargestBound) return {};
  return (op == Op::min || op == Op::max) && equal(a, b) ? a : apply(op, {a, b});
}

Expr tighter(Op op, const Expr& a, const Expr& b) {
  return a && b ? combined(op, a, b) : a ? a : b;
}

bool is_ring(const Expr& expr) {
  const auto* operation = expr.as<Apply>();
  return operation != nullptr && (operation->op <= Op::multiply || operation->op == Op::negate ||
                                  operation->op == Op::shift_left);
}

// As `row << 7 | column`, a swizzle by `^` and a rounding by `& -4` do.
bool keeps_high_bits(const Apply& operation) {
  const auto is_negative = [](const Expr& mask) { return mask.constant().value_or(0) < 0; };
  return operation.op == Op::bit_or || operation.op == Op::bit_xor ||
         (operation.op == Op::bit_and && std::ranges::any_of(operation.operands, is_negative));
}

class Limiter {
 public:
  explicit Limiter(Kernel& kernel) : kernel_(kernel), known_(kernel) {}

  void run() {
    read(kernel_.body, nullptr);
    for (const auto& [index, dimension] : indices_) require_exact(index, dimension);
    for (const Use& test : comparisons_) {
      const Exprs& sides = children(test.value);
      if (!is_size({sides[0], test.guard}) && !is_size({sides[1], test.guard})) continue;
      for (const Expr& side : sides) require_exact({side, test.guard, test.location}, {});
    }
    for (const auto& [value, most, use] : limits_) {
      const std::string line = use.location ? fmt::format(" on line {}", use.location->line) : "";
      kernel_.host.emplace_back(
          Assert{apply(Op::less_equal, {value, wide(most)}),
                 fmt::format("`{}`{} could wrap in {}; {}", to_source(use.value), line,
                             to_string(use.value.type()), kFix)},
          use.location);
    }
  }

 private:
  void read(const Block& block, const Guard* guard) {
    for (const Stmt& stmt : block) {
      const auto use = [&](const Expr& value) { return Use{value, guard, stmt->location}; };
      find_indices(stmt, use);
      const Guard* inner = guard;
      if (const auto* let = stmt.as<Let>()) {
        definitions_[let->variable.get()].push_back(use(let->value));
      } else if (const auto* store = stmt.as<Store>(); store && store->buffer->is_scalar) {
        definitions_[store->buffer.get()].push_back(use(store->value));
      } else if (const auto* loop = stmt.as<For>()) {
        definitions_[loop->variable.get()] = {use(loop->begin), use(loop->end), use(loop->step)};
        loops_.insert(loop->variable.get());
      } else if (stmt.as<If>() || stmt.as<While>()) {
        const Expr& test = stmt.as<If>() ? stmt.as<If>()->condition : stmt.as<While>()->condition;
        inner = &guards_.emplace_back(Guard{test, guard});
      }
      for (const Block* body : blocks_of(stmt)) read(*body, std::exchange(inner, guard));
    }
  }

  void find_indices(const Stmt& stmt, const auto& use) {
    const auto add = [&](const Buffer& buffer, const Exprs& indices) {
      if (buffer->space != Space::global) return;
      for (size_t i = 0; i < indices.size(); ++i) {
        indices_.emplace_back(use(indices[i]), buffer->shape[i]);
      }
    };
    if (const auto* store = stmt.as<Store>()) add(store->buffer, store->indices);
    if (const auto* view = stmt.as<View>(); view && view->buffer->space == Space::global) {
      for (const Expr& stride : view->buffer->strides) indices_.emplace_back(use(stride), Expr());
    }
    for_each_region(stmt, [&](const Region& region) {
      Exprs starts;
      for (const Region::Slice& slice : region.slices) starts.push_back(slice.start);
      add(region.buffer, starts);
    });
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        if (const auto* read = node.as<Load>()) add(read->buffer, read->indices);
        if (const auto* place = node.as<Address>()) add(place->buffer, place->indices);
        if (match(node, Op::offset) && node.type().space == Space::global) {
          indices_.emplace_back(use(children(node)[1]), Expr());
        }
        const bool orders = match(node, Op::less) || match(node, Op::less_equal);
        if (orders && children(node)[0].type().is_integer()) comparisons_.push_back(use(node));
      });
    });
  }

  static const void* identity(const Expr& value) {
    const auto* read = value.as<Load>();
    return read != nullptr ? static_cast<const void*>(read->buffer.get()) : value.get();
  }

  // With `is_part`, it is within a sum or a product, which is bounded in its stead.
  void require_exact(const Use& use, const Expr& dimension, bool is_part = false, int depth = 0) {
    const Expr& value = use.value;
    if (!value.type().is_integer() || value.constant() || depth > kDeepest) return;
    if (const auto found = definitions_.find(identity(value)); found != definitions_.end()) {
      if (!followed_.emplace(found->first, dimension.get()).second) return;
      for (const Use& given : found->second) require_exact(given, dimension, false, depth + 1);
    }
    const auto* operation = value.as<Apply>();
    if (operation == nullptr) return;
    const Op op = operation->op;
    if (op == Op::within) {
      return require_exact({children(value)[0], use.guard, use.location}, dimension, is_part,
                           depth);
    }
    const bool narrows =
        op == Op::cast && !Facts::any(children(value)[0].type()).fits(value.type());
    const bool wraps = is_ring(value) || (narrows && children(value)[0].type().is_integer());
    if (wraps && !is_part && value.type().bits() < 64) require_fit(use, dimension);

    const bool keeps_scale = wraps || op == Op::cast || op == Op::select || op == Op::min ||
                             op == Op::max || keeps_high_bits(*operation);
    const bool divides = op == Op::floor_div || op == Op::trunc_div || op == Op::ceil_div ||
                         (op == Op::shift_right && is_signed(value.type().dtype));
    if (!keeps_scale && !divides) return;
    for (const Expr& operand : operation->operands) {
      require_exact({operand, use.guard, use.location}, keeps_scale ? dimension : Expr(),
                    is_ring(value) && is_ring(operand), depth + 1);
    }
  }

  void require_fit(const Use& use, const Expr& dimension) {
    const Facts limits = Facts::any(use.value.type());
    const auto [least, most] = span(use);
    if (most) {
      require(most, wide(limits.most), use);
    } else if (const Expr size = dimension ? span({dimension, nullptr}).most : Expr();
               size && limits.most >= INT32_MAX) {
      require(size, wide(limits.most + 1), use);
    }
    if (least && limits.least < 0) require(wide(limits.least), least, use);
  }

  // Of bounds that differ only by a constant, as an unrolled loop's do, the tightest is kept.
  void require(const Expr& low, const Expr& high, const Use& use) {
    const Expr excess = simplify(low - high, known_);
    if (known_.facts(excess).most <= 0) return;
    if (excess.constant()) {
      throw error("{} can pass the range of {}, and would wrap", to_source(use.value),
                  to_string(use.value.type()))
          .with_fix("{}", kFix)
          .at(use.location);
    }
    Limit limit{excess, 0, use};
    const bool adds = match(excess, Op::add) != nullptr;
    if (const Exprs& terms = children(excess);
        (adds || match(excess, Op::subtract)) && terms[1].constant()) {
      limit = {terms[0], adds ? -*terms[1].constant() : *terms[1].constant(), use};
    }
    const auto same = std::ranges::find_if(
        limits_, [&](const Limit& other) { return equal(other.value, limit.value); });
    if (same == limits_.end()) {
      limits_.push_back(limit);
    } else if (limit.most < same->most) {
      *same = limit;
    }
  }

  // Whether the host knows it, and it depends on a tensor's size.
  bool is_size(const Use& use) {
    const auto [least, most] = span(use);
    if (!least || !most || !equal(least, most)) return false;
    bool depends = false;
    walk(known_.expanded(most), [&](const Expr& node) {
      depends |= std::ranges::any_of(kernel_.sizes, [&](const Expr& n) { return n.same_as(node); });
    });
    return depends;
  }

  Span span(const Use& use, int depth = 0) {
    if (!use.value.type().is_integer() || depth > kDeepest) return {};
    Span result = unguarded_span(use, depth);
    const bool is_named =
        use.value.as<Variable>() || use.value.as<Load>() || use.value.as<Special>();
    for (const Guard* guard = use.guard; is_named && guard != nullptr; guard = guard->outer) {
      result.most = tighter(Op::min, result.most, limit_in(guard->condition, use.value, depth));
    }
    return result;
  }

  // The most that `condition` lets `value` be.
  Expr limit_in(const Expr& condition, const Expr& value, int depth) {
    const Exprs& sides = children(condition);
    if (match(condition, Op::logical_and)) {
      return tighter(Op::min, limit_in(sides[0], value, depth), limit_in(sides[1], value, depth));
    }
    const bool is_strict = match(condition, Op::less) != nullptr;
    if (!is_strict && !match(condition, Op::less_equal) && !match(condition, Op::equal)) return {};
    if (!equal(match(sides[0], Op::cast) ? children(sides[0])[0] : sides[0], value)) return {};
    return combined(Op::subtract, span({sides[1], nullptr}, depth + 1).most,
                    wide(is_strict ? 1 : 0));
  }

  Span unguarded_span(const Use& use, int depth) {
    const Expr& value = use.value;
    if (value.type() == kUInt64) return {};
    if (const auto* operation = value.as<Apply>()) return applied(*operation, use.guard, depth);
    if (value.as<Load>()) return {};
    if (!first_device_value(kernel_, value)) return {cast(kInt64, value), cast(kInt64, value)};
    if (const auto* which = value.as<Special>()) return of_special(*which);
    const auto found = definitions_.find(value.get());
    if (found == definitions_.end()) return {};
    if (const auto known = spans_.find(value.get()); known != spans_.end()) return known->second;
    const std::vector<Use>& given = found->second;
    Span result = span(given[0], depth + 1);
    if (loops_.contains(value.get())) {
      const Span end = span(given[1], depth + 1);
      result = is_nonnegative(span(given[2], depth + 1))
                   ? Span{result.least, combined(Op::subtract, end.most, wide(1))}
                   : either(result, end);
    }
    return spans_[value.get()] = result;
  }

  Span of_special(Special which) {
    for (int i = 0; i < 3; ++i) {
      const Expr ctas = cast(kInt64, kernel_.grid[i]);
      if (which == along(Special::cta_x, i)) return {wide(0), ctas - 1};
      if (which == along(Special::cluster_x, i)) return {wide(0), ctas / kernel_.cluster[i] - 1};
    }
    return {wide(0), wide(known_.facts(special(which)).most)};
  }

  bool is_nonnegative(const Span& a) const {
    return a.least && known_.facts(a.least).is_nonnegative();
  }

  static Span either(const Span& a, const Span& b) {
    return {combined(Op::min, a.least, b.least), combined(Op::max, a.most, b.most)};
  }

  Span product(const Span& a, const Span& b) const {
    const auto times = [](const Expr& x, const Expr& y) { return combined(Op::multiply, x, y); };
    if (is_nonnegative(a) && is_nonnegative(b))
      return {times(a.least, b.least), times(a.most, b.most)};
    const auto scaled = [&](const Expr& factor) {
      const Expr low = times(a.least, factor);
      const Expr high = times(a.most, factor);
      return is_nonnegative({factor, factor}) ? Span{low, high} : either({low, low}, {high, high});
    };
    return either(scaled(b.least), scaled(b.most));
  }

  Span applied(const Apply& operation, const Guard* guard, int depth) {
    const Exprs& operands = operation.operands;
    const Op op = operation.op;
    Span a = span({operands[op == Op::select ? 1 : 0], guard}, depth + 1);
    const Span b = operands.size() > 1 ? span({operands.back(), guard}, depth + 1) : a;
    const int64_t count = operands.back().constant().value_or(-1);
    const Expr scale = count >= 0 && count < 32 ? wide(int64_t{1} << count) : Expr();
    switch (op) {
      case Op::cast:
      case Op::within: return a;
      case Op::add: return {combined(op, a.least, b.least), combined(op, a.most, b.most)};
      case Op::subtract: return {combined(op, a.least, b.most), combined(op, a.most, b.least)};
      case Op::negate: return product(a, {wide(-1), wide(-1)});
      case Op::multiply: return operands[0].constant() ? product(b, a) : product(a, b);
      case Op::shift_left: return product(a, {scale, scale});
      case Op::shift_right: return quotient(Op::floor_div, a, {scale, scale});
      case Op::floor_div:
      case Op::ceil_div: return quotient(op, a, b);
      case Op::floor_mod:
        if (!is_nonnegative(b)) return {};
        return {wide(0), combined(Op::subtract, b.most, wide(1))};
      case Op::bit_and: return count >= 0 ? Span{wide(0), wide(count)} : Span{};
      case Op::min:
      case Op::max: return {combined(op, a.least, b.least), combined(op, a.most, b.most)};
      case Op::select: return either(a, b);
      default: return {};
    }
  }

  Span quotient(Op op, const Span& a, const Span& b) const {
    if (!is_nonnegative(b) || !b.most || (!is_nonnegative(a) && !equal(b.least, b.most))) return {};
    const auto divided = [&](const Expr& x, const Expr& y) {
      return combined(op, x, apply(Op::max, {y, wide(1)}));
    };
    return {divided(a.least, b.most), divided(a.most, b.least)};
  }

  Kernel& kernel_;
  Analyzer known_;
  std::deque<Guard> guards_;
  std::vector<std::pair<Use, Expr>> indices_;  // each with the size of its dimension, if it has one
  std::vector<Use> comparisons_;
  // What a Let or a variable is given; of a loop's variable, its bounds and step.
  std::map<const void*, std::vector<Use>> definitions_;
  std::set<const void*> loops_;
  std::set<std::pair<const void*, const void*>> followed_;
  std::map<const void*, Span> spans_;
  std::vector<Limit> limits_;
};

}  // namespace

void limit_indices(Kernel& kernel, const Target& /*target*/) { Limiter(kernel).run(); }

}  // namespace ww::compiler
