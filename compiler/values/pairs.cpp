#include "compiler/values/pairs.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

constexpr std::array kPackedOps{Op::add, Op::subtract, Op::multiply, Op::negate,
                                Op::abs, Op::min,      Op::max,      Op::fma};

bool is_half(Type type) { return type.is_float() && type.bits() == 16; }

class Pairer {
 public:
  explicit Pairer(Expr index) : index_(std::move(index)) {}

  std::optional<Block> paired(const Block& body) {
    Block result;
    for (const Stmt& stmt : body) {
      const auto* let = stmt.as<Let>();
      const auto* store = stmt.as<Store>();
      const bool suits =
          let != nullptr || (store != nullptr && holds_pairs(store->buffer, store->indices));
      const Expr value = suits ? paired(let != nullptr ? let->value : store->value) : Expr();
      if (!value) return std::nullopt;
      if (let == nullptr) {
        result.emplace_back(Store{store->buffer, store->indices, value}, stmt->location);
        continue;
      }
      const Expr pair = variable(let->variable.as<Variable>()->name, value.type());
      pairs_[let->variable.get()] = pair;
      result.emplace_back(Let{pair, value}, stmt->location);
    }
    return result;
  }

 private:
  bool holds_pairs(const Buffer& buffer, const Exprs& indices) const {
    if (buffer->space != Space::local || !indices.back().same_as(index_)) return false;
    const auto runs = buffer->layout->group(*buffer->static_shape());
    return runs && !runs->back().empty() && runs->back().back().stride == 1 &&
           runs->back().back().extent % 2 == 0;
  }

  bool varies(const Expr& expr) const {
    bool found = false;
    walk(expr,
         [&](const Expr& node) { found |= node.same_as(index_) || pairs_.contains(node.get()); });
    return found;
  }

  // Null if it has no packed form.
  Expr paired(const Expr& expr) const {
    if (!is_half(expr.type())) return {};
    const Type type(expr.type().dtype, 2);
    if (!varies(expr)) return cast(type, expr);
    if (const auto found = pairs_.find(expr.get()); found != pairs_.end()) return found->second;
    if (const auto* read = expr.as<Load>()) {
      return holds_pairs(read->buffer, read->indices)
                 ? load(read->buffer, read->indices, type, read->location)
                 : Expr();
    }
    const auto* applied = expr.as<Apply>();
    if (applied == nullptr || std::ranges::count(kPackedOps, applied->op) == 0) return {};
    Exprs operands;
    for (const Expr& operand : applied->operands) {
      if (!operands.emplace_back(paired(operand))) return {};
    }
    return apply(applied->op, std::move(operands));
  }

  Expr index_;
  std::unordered_map<const ExprNode*, Expr> pairs_;  // for the body's names
};

}  // namespace

Block in_pairs(const Block& block) {
  return rewrite(block, [](const Stmt& stmt, Block& out) {
    const auto* loop = stmt.as<For>();
    const bool is_own = loop != nullptr && loop->unroll == Unroll::expanded &&
                        loop->begin.constant() == 0 && loop->step.constant() == 1 &&
                        loop->end.constant().value_or(1) % 2 == 0;
    auto body = is_own ? Pairer(loop->variable).paired(loop->body) : std::nullopt;
    if (!body) return out.push_back(stmt);
    For halved = *loop;
    halved.step = integer(2);
    halved.body = *std::move(body);
    out.emplace_back(std::move(halved), stmt->location);
  });
}

}  // namespace ww::compiler
