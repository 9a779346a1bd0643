#include "compiler/analysis/counters.h"

#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

constexpr Wide kMostValues = 32;
constexpr size_t kMostSteps = 8;
constexpr int kLargestStep = 32;

// Each value that a variable is given, in terms of the value that it had.
struct Steps {
  Exprs values;
  bool is_hopeless = false;

  void add(const Expr& value) {
    const auto is_same = [&](const Expr& other) { return equal(other, value); };
    if (is_hopeless || std::ranges::any_of(values, is_same)) return;
    values.push_back(value);
    is_hopeless = values.size() > kMostSteps || value->size > kLargestStep;
  }
};

class Collector {
 public:
  std::unordered_map<Buffer, Steps> steps;

  void collect(const Block& block) {
    // Names for what was read of variables since the last store, and so is still true of them.
    std::unordered_map<const ExprNode*, Expr> fresh;
    const auto spelled_out = [&](const Expr& expr) {
      if (fresh.empty() || expr->size > kLargestStep) return expr;
      return rewrite(expr, [&](const Expr& node) {
        const auto found = fresh.find(node.get());
        return found != fresh.end() ? found->second : node;
      });
    };
    for (const Stmt& stmt : block) {
      if (const auto* let = stmt.as<Let>()) {
        const Type type = let->value.type();
        if (!let->value->reads_memory || (type != kInt32 && type != kBool)) continue;
        const Expr value = spelled_out(let->value);
        if (value->size <= kLargestStep) fresh[let->variable.get()] = value;
        continue;
      }
      if (const auto* store = stmt.as<Store>(); store && is_candidate(store->buffer)) {
        steps[store->buffer].add(spelled_out(store->value));
      }
      for (const Block* inner : blocks_of(stmt)) collect(*inner);
      if (!fresh.empty()) fresh = {};
    }
  }

 private:
  static bool is_candidate(const Buffer& buffer) {
    return buffer->is_scalar && buffer->element == kInt32;
  }
};

// The least `most` such that no step leads out of 0..most.
std::optional<Wide> bound_of(const Buffer& counter, const Exprs& steps) {
  const Analyzer nothing;
  Wide most = 0;
  for (int64_t now = 0; now <= most; ++now) {
    for (const Expr& step : steps) {
      const Expr next = rewrite(step, [&](const Expr& node) {
        return node.as<Load>() && node.as<Load>()->buffer == counter ? integer(now) : node;
      });
      const Facts reached = nothing.facts(simplify(next, nothing));
      if (reached.least < 0 || reached.most >= kMostValues) return std::nullopt;
      most = std::max(most, reached.most);
    }
  }
  return most;
}

}  // namespace

std::unordered_map<Buffer, Facts> find_counters(const Block& body) {
  Collector collector;
  collector.collect(body);
  std::unordered_map<Buffer, Facts> counters;
  for (const auto& [variable, steps] : collector.steps) {
    const auto counts_on = [](const Expr& step) { return match(step, Op::add) != nullptr; };
    if (steps.is_hopeless || std::ranges::any_of(steps.values, counts_on)) continue;
    if (const auto most = bound_of(variable, steps.values))
      counters[variable] = Facts::between(0, *most);
  }
  return counters;
}

}  // namespace ww::compiler
