#include "compiler/ir/draft.h"

#include <utility>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {

// Each load is kept by itself, so that `i + 8 - i` is still seen to be 8.
Expr Gap::value_of(const Expr& expr) {
  if (location_ == nullptr || !expr->reads_memory) return expr;
  const auto* operation = expr.as<Apply>();
  if (!expr.as<Load>() && (operation == nullptr || !is_lazy(operation->op))) {
    Exprs operands = children(expr);
    for (Expr& operand : operands) operand = value_of(operand);
    return rebuilt(expr, std::move(operands));
  }
  for (auto [kept, end] = values_.equal_range(expr->hash); kept != end; ++kept) {
    if (equal(kept->second.value, expr)) return kept->second.variable;
  }
  const auto* read = expr.as<Load>();
  const Let let{variable(read != nullptr ? read->buffer->name : "value", expr.type()), expr};
  statements_.emplace_back(let, location_);
  values_.emplace(expr->hash, let);
  return let.variable;
}

GapPointer Draft::present() {
  presents_.resize(depth());
  if (presents_.back() == nullptr) presents_.back() = std::make_shared<Gap>();
  return presents_.back();
}

void Draft::end_present() {
  for (size_t level = 0; level < presents_.size(); ++level) {
    if (presents_[level] != nullptr) place(presents_[level], level, open_block(level).size());
  }
  presents_.clear();
}

GapPointer Draft::gap(std::optional<size_t> position) {
  end_present();
  const Block& block = open_block(depth() - 1);
  size_t index = position.value_or(block.size());
  // What had been read by then is kept in the next gap, and this one may need it.
  for (size_t i = index; i < block.size(); ++i) {
    if (!gaps_.contains(bound_variable(block[i]).get())) continue;
    index = i + 1;
    break;
  }
  auto made = std::make_shared<Gap>();
  place(made, depth() - 1, index);
  return made;
}

void Draft::place(const GapPointer& gap, size_t level, size_t position) {
  const Expr mark = variable("gap", kBool);
  gap->location_ = location;
  gaps_[mark.get()] = {mark, gap};
  Block& block = open_block(level);
  block.emplace(block.begin() + static_cast<ptrdiff_t>(position), Let{mark, boolean(true)},
                location);
}

void Draft::begin_filling(const GapPointer& gap) {
  fillings_.push_back({gap, std::exchange(presents_, {}), std::exchange(location, gap->location_)});
  open();
}

void Draft::end_filling() {
  Filling& filling = fillings_.back();
  append(filling.gap->statements_, close());
  presents_ = std::move(filling.presents);
  location = std::move(filling.location);
  fillings_.pop_back();
}

void Draft::prepend(Gap& gap, const Block& block) {
  gap.statements_.insert(gap.statements_.begin(), block.begin(), block.end());
}

Block Draft::close() {
  if (presents_.size() >= depth()) presents_.resize(depth() - 1);
  return Builder::close();
}

Block Draft::filled(const Block& block) const {
  return rewrite(block, [&](const Stmt& stmt, Block& out) {
    const ExprNode* bound = bound_variable(stmt).get();
    if (const auto gap = gaps_.find(bound); gap != gaps_.end()) {
      append(out, filled(gap->second.second->statements_));
    } else {
      out.push_back(stmt);
    }
  });
}

Kernel Draft::finish() {
  emit_all(filled(close()));
  return KernelBuilder::finish();
}

}  // namespace ww::compiler
