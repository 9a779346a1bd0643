#include "compiler/ir/expr.h"

#include <algorithm>
#include <bit>

namespace ww::compiler {
namespace {

// Passes recurse over expressions, so these bound their stack and their time.
constexpr int kMaxDepth = 400;
constexpr int kMaxSize = 100'000;

size_t mixed(size_t seed, size_t value) {
  return (std::rotl(seed, 5) ^ value) * 0x9E3779B97F4A7C15;
}

// What tells this node from another of its kind with the same children.
uint64_t identity(const ExprNode& node) {
  return std::visit(
      Overloaded{
          [](const IntConstant& constant) { return static_cast<uint64_t>(constant.value); },
          [](const FloatConstant& constant) { return std::bit_cast<uint64_t>(constant.value); },
          [&](const Variable&) -> uint64_t { return std::bit_cast<uintptr_t>(&node); },
          [](Special special) { return static_cast<uint64_t>(special); },
          [](const Apply& apply) { return static_cast<uint64_t>(apply.op); },
          [](const auto& access) -> uint64_t {
            return std::bit_cast<uintptr_t>(access.buffer.get());
          },
      },
      node.kind);
}

}  // namespace

Expr::Expr(ExprNode node) {
  const auto made = std::make_shared<ExprNode>(std::move(node));
  node_ = made;
  made->hash = mixed(made->kind.index(), identity(*made));
  made->reads_memory = as<Load>() != nullptr;
  for (const Expr& child : children(*this)) {
    made->hash = mixed(made->hash, child->hash);
    made->depth = std::max(made->depth, child->depth + 1);
    made->size += child->size;
    made->reads_memory |= child->reads_memory;
  }
  if (made->depth > kMaxDepth || made->size > kMaxSize) {
    throw error("this expression is over {} operations deep or {} large", kMaxDepth, kMaxSize)
        .with_fix("assign its parts to variables");
  }
}

std::optional<int64_t> Expr::constant() const {
  if (const auto* constant = as<IntConstant>()) return constant->value;
  return std::nullopt;
}

std::optional<Shape> BufferNode::static_shape() const {
  Shape extents;
  for (const Expr& extent : shape) {
    const auto value = extent.constant();
    if (!value) return std::nullopt;
    extents.push_back(*value);
  }
  return extents;
}

std::optional<int64_t> BufferNode::storage_elements() const {
  if (layout) return layout->span(Axis::m);
  int64_t last = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    const auto extent = shape[i].constant();
    const auto stride = strides[i].constant();
    if (!extent || !stride) return std::nullopt;
    if (*extent == 0) return 0;
    // A view for TMA may go all the way round the address space.
    int64_t reach = 0;
    if (__builtin_mul_overflow(*extent - 1, *stride, &reach) ||
        __builtin_add_overflow(last, reach, &last) || last >= int64_t{1} << 56) {
      return std::nullopt;
    }
  }
  return last + 1;
}

const Exprs& children(const Expr& expr) {
  static const Exprs kNone;
  if (const auto* apply = expr.as<Apply>()) return apply->operands;
  if (const auto* load = expr.as<Load>()) return load->indices;
  if (const auto* address = expr.as<Address>()) return address->indices;
  return kNone;
}

const Apply* match(const Expr& expr, Op op) {
  const auto* apply = expr.as<Apply>();
  return apply != nullptr && apply->op == op ? apply : nullptr;
}

bool equal(const Expr& a, const Expr& b) {
  if (a.same_as(b)) return true;
  return a->hash == b->hash && a.type() == b.type() && a->kind.index() == b->kind.index() &&
         identity(*a.get()) == identity(*b.get()) &&
         std::ranges::equal(children(a), children(b), equal);
}

}  // namespace ww::compiler
