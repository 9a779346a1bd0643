#include "compiler/analysis/analyzer.h"

#include <algorithm>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

// Without a bound, the expansion of a chain of Lets could double at each link.
constexpr int kLargestDefinition = 64;

bool has_facts(Type type) { return type.is_integer() || type.is_bool(); }

}  // namespace

Analyzer::Analyzer(const Kernel& kernel) : grid_(kernel.grid) {
  const auto count_to = [&](Special which, Wide extent) {
    specials_[which] = Facts::between(0, std::max<Wide>(extent, 1) - 1);
  };
  specials_[Special::sm_count] = Facts::between(1, 1 << 16);
  count_to(Special::thread_rank, kernel.threads());
  count_to(Special::warp_rank, (kernel.threads() + kWarpThreads - 1) / kWarpThreads);
  count_to(Special::cluster_rank, kernel.cluster_size());
  for (const Expr& size : kernel.sizes) bind(size, Facts::between(0, Facts::any(size.type()).most));
  // The rows of a tensor of 4-bit elements are whole bytes, as each call's binding checks.
  for (const auto& parameter : kernel.parameters) {
    const auto* tensor = std::get_if<Buffer>(&parameter);
    if (tensor == nullptr || *tensor == nullptr || (*tensor)->element.bits() != 4) continue;
    const Exprs& strides = (*tensor)->strides;
    if (std::ranges::count(strides, 1, &Expr::constant) != 1) continue;
    for (size_t d = 0; d < strides.size(); ++d) {
      const Expr& even = strides[d].constant() == 1 ? (*tensor)->shape[d] : strides[d];
      if (even.as<Variable>()) assume(apply(Op::equal, {even % 2, integer(0)}));
    }
  }
  for (const Stmt& stmt : kernel.host) {
    bind(stmt);
    if (const auto* check = stmt.as<Assert>()) assume(check->condition);
  }
  for (int i = 0; i < 3; ++i) {
    const Wide ctas = std::min(facts(kernel.grid[i]).most, Facts::any(kInt32).most);
    count_to(along(Special::thread_x, i), kernel.block[i]);
    count_to(along(Special::cta_x, i), ctas);
    count_to(along(Special::cta_in_cluster_x, i), kernel.cluster[i]);
    count_to(along(Special::cluster_x, i), ctas / kernel.cluster[i]);
  }
}

void Analyzer::bind(const Expr& variable, const Facts& facts) {
  variables_[variable.get()] = {variable, facts};
  ++era_;
}

void Analyzer::bind(const Buffer& scalar, const Facts& facts) {
  scalars_[scalar] = facts;
  ++era_;
}

void Analyzer::bind(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>()) {
    bind_let(*let);
  } else if (const auto* view = stmt.as<View>(); view && view->buffer->space == Space::tmem) {
    tmem_addresses_[view->buffer] = view->address;
  } else if (view != nullptr) {
    Storage where = storage(view->address);
    if (!where.byte_offset) {
      where.alignment = std::max<int64_t>(where.alignment, view->buffer->alignment);
    }
    views_[view->buffer] = std::move(where);
  } else if (const auto* loop = stmt.as<For>()) {
    bind_loop(*loop);
  }
}

const Analyzer::Binding* Analyzer::binding_of(const Expr& expr) const {
  const auto found = expr.as<Variable>() ? variables_.find(expr.get()) : variables_.end();
  return found != variables_.end() ? &found->second : nullptr;
}

void Analyzer::bind_let(const Let& let) {
  const auto& [variable, value] = let;
  Binding binding{variable};
  if (has_facts(value.type())) binding.facts = facts(value);
  if (value.type().is_pointer()) pointers_[variable.get()] = storage(value);
  if (const Binding* same = binding_of(value); same != nullptr && same->definition) {
    binding.definition = same->definition;
    binding.expanded_size = same->expanded_size;
  } else if (!value->reads_memory && value->size <= kLargestDefinition) {
    binding.definition = value;
    int size = 0;
    walk(value, [&](const Expr& node) {
      const Binding* part = binding_of(node);
      size += part != nullptr && part->definition
                  ? std::max(part->expanded_size, part->definition->size)
                  : 1;
    });
    binding.expanded_size = size <= kLargestDefinition ? size : 0;
  }
  if (binding.definition || has_facts(value.type()) || value.type().is_pointer()) {
    variables_[variable.get()] = std::move(binding);
  } else {
    variables_.erase(variable.get());  // nothing is known of most floats
  }
  ++era_;
}

void Analyzer::bind_loop(const For& loop) {
  const Facts begin = facts(loop.begin);
  const Facts end = facts(loop.end);
  const Facts step = facts(loop.step);
  Facts index = Facts::between(step.least < 0 ? std::min(begin.least, end.least + 1) : begin.least,
                               step.most > 0 ? std::max(begin.least, end.most - 1) : begin.most);
  if (step.least < 0) index = index.either(begin);
  index.multiple = begin.either(step).multiple;
  bind(loop.variable, wrapped(loop.variable.type(), index));
  if (step.least > 0 && !loop.end->reads_memory) variables_[loop.variable.get()].end = loop.end;
}

void Analyzer::assume(const Expr& condition, bool holds) {
  assume_within(condition, Facts::exactly(kBool, holds ? 1 : 0));
  if (const Expr value = definition(condition)) return assume(value, holds);
  const auto* test = condition.as<Apply>();
  if (test == nullptr || !has_facts(test->operands[0].type())) return;
  const Expr& a = test->operands.front();
  const Expr& b = test->operands.back();
  switch (test->op) {
    case Op::logical_not: return assume(a, !holds);
    case Op::logical_and:
    case Op::logical_or:
      if (holds != (test->op == Op::logical_and)) return;
      assume(a, holds);
      return assume(b, holds);
    case Op::less: return holds ? assume_less(a, b, 1) : assume_less(b, a, 0);
    case Op::less_equal: return holds ? assume_less(a, b, 0) : assume_less(b, a, 1);
    case Op::equal:
    case Op::not_equal:
      if (holds == (test->op == Op::equal)) assume_equal(a, b);
      return;
    default: return;
  }
}

void Analyzer::assume_within(const Expr& expr, const Facts& facts) {
  if (expr->reads_memory || expr.constant()) return;
  size_t& latest = latest_assumptions_[bucket_of(expr)];
  assumptions_.push_back({expr, facts, latest});
  latest = assumptions_.size();
  ++era_;
}

void Analyzer::return_to(size_t mark) {
  for (; assumptions_.size() > mark; assumptions_.pop_back()) {
    latest_assumptions_[bucket_of(assumptions_.back().subject)] = assumptions_.back().earlier;
    ++era_;
  }
  while (!orderings_.empty() && orderings_.back().second > mark) orderings_.pop_back();
}

void Analyzer::assume_less(const Expr& a, const Expr& b, int gap) {
  const Facts left = facts(a);
  const Facts right = facts(b);
  assume_within(a, {left.least, right.most - gap});
  assume_within(b, {left.least + gap, right.most});
  if (a->reads_memory || b->reads_memory || a.constant()) return;
  orderings_.emplace_back(Ordering{a, b, gap}, mark());
}

std::vector<Ordering> Analyzer::orderings(const Expr& value) const {
  std::vector<Ordering> found;
  if (const Binding* binding = binding_of(value); binding != nullptr && binding->end) {
    found.push_back({value, binding->end, 1});
  }
  for (int i = 0; i < 3; ++i) {
    const auto* which = value.as<Special>();
    if (which && *which == along(Special::cta_x, i) && grid_[i])
      found.push_back({value, grid_[i], 1});
  }
  for (const auto& [ordering, mark] : orderings_) found.push_back(ordering);
  return found;
}

void Analyzer::assume_equal(const Expr& a, const Expr& b) {
  assume_within(a, facts(b));
  assume_within(b, facts(a));
  const Apply* rest = match(a, Op::floor_mod);
  if (rest != nullptr && b.constant() == 0 && rest->operands[1].constant() > 0) {
    Facts dividend = Facts::any(a.type());
    dividend.multiple = *rest->operands[1].constant();
    assume_within(rest->operands[0], dividend);
  }
}

Facts Analyzer::facts(const Expr& expr) const {
  if (const auto value = expr.constant()) return Facts::exactly(expr.type(), *value);
  const bool is_worth_keeping = expr->size > 1;
  if (is_worth_keeping) {
    remembered_.resize(kBuckets);
    const Remembered& last = remembered_[bucket_of(expr)];
    if (last.era == era_ && last.expr && equal(last.expr, expr)) return last.facts;
  }
  const Facts known = with_assumptions(expr, derived_facts(expr));
  if (is_worth_keeping) remembered_[bucket_of(expr)] = {expr, era_, known};
  return known;
}

Facts Analyzer::with_assumptions(const Expr& expr, Facts known) const {
  for (size_t i = latest_assumptions_[bucket_of(expr)]; i != 0; i = assumptions_[i - 1].earlier) {
    if (equal(assumptions_[i - 1].subject, expr)) known = known.both(assumptions_[i - 1].facts);
  }
  return known;
}

Facts Analyzer::derived_facts(const Expr& expr) const {
  const Type type = expr.type();
  if (const Binding* binding = binding_of(expr)) return binding->facts;
  if (const auto* which = expr.as<Special>(); which && specials_.contains(*which)) {
    return specials_.at(*which);
  }
  if (const auto* read = expr.as<Load>(); read && scalars_.contains(read->buffer)) {
    return scalars_.at(read->buffer);
  }
  const auto* operation = expr.as<Apply>();
  if (operation == nullptr || !has_facts(operation->operands[0].type())) return Facts::any(type);
  const Exprs& operands = operation->operands;
  if (operation->op == Op::select) return facts(operands[1]).either(facts(operands[2]));
  const Facts first = facts(operands[0]);
  if (operation->op == Op::cast) return wrapped(type, first);
  return apply(operation->op, operands[0].type(), first,
               operands.size() > 1 ? facts(operands[1]) : first);
}

Expr Analyzer::definition(const Expr& variable) const {
  const Binding* binding = binding_of(variable);
  if (binding == nullptr) return {};
  return binding->expanded_size != 0 ? expanded(binding->definition) : binding->definition;
}

Expr Analyzer::resolved(const Expr& variable) const {
  const Binding* binding = binding_of(variable);
  const bool is_alias =
      binding != nullptr && binding->expanded_size == 1 && !binding->definition.as<Address>();
  return is_alias ? binding->definition : variable;
}

Expr Analyzer::expanded(const Expr& expr) const {
  return rewrite(expr, [&](const Expr& node) {
    const Expr value = definition(node);
    return value ? value : node;
  });
}

Storage Analyzer::storage(const Buffer& buffer) const {
  if (const auto found = views_.find(buffer); found != views_.end()) return found->second;
  return {buffer, constant(kInt64, 0), buffer->alignment};
}

Storage Analyzer::moved(Storage storage, const Expr& bytes) const {
  const Facts known = facts(bytes);
  while (!known.is_multiple_of(storage.alignment)) storage.alignment /= 2;
  if (storage.byte_offset) storage.byte_offset = storage.byte_offset + cast(kInt64, bytes);
  return storage;
}

Storage Analyzer::storage(const Expr& pointer) const {
  if (pointer.as<Special>()) return {nullptr, constant(kInt64, 0), kSharedAlignment};
  if (const auto found = pointers_.find(pointer.get()); found != pointers_.end())
    return found->second;
  if (const Apply* step = match(pointer, Op::offset)) {
    return moved(storage(step->operands[0]), step->operands[1]);
  }
  const auto* place = pointer.as<Address>();
  if (place == nullptr) return {};
  const Buffer& buffer = place->buffer;
  if (place->indices.empty()) return storage(buffer);
  Expr elements = position(buffer, place->indices, Axis::m, kInt64);
  if (buffer->layout) elements = swizzled(buffer->layout->swizzle, elements);
  return moved(storage(buffer), bytes_in(buffer->element, elements));
}

}  // namespace ww::compiler
