#include "compiler/ir/walk.h"

#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

template <class Kind, class... Kinds>
constexpr bool kIsOneOf = (std::is_same_v<std::remove_cvref_t<Kind>, Kinds> || ...);

// These two serve both readers and writers: `visit` gets references as constant as `kind` is.
template <class Kind, class Visit>
void visit_exprs(Kind& kind, const Visit& visit) {
  if constexpr (kIsOneOf<Kind, Let>) {
    visit(kind.value);
  } else if constexpr (kIsOneOf<Kind, View>) {
    visit(kind.address);
  } else if constexpr (kIsOneOf<Kind, Store>) {
    for (auto& index : kind.indices) visit(index);
    visit(kind.value);
  } else if constexpr (kIsOneOf<Kind, If, While, Assert>) {
    visit(kind.condition);
  } else if constexpr (kIsOneOf<Kind, For>) {
    visit(kind.begin);
    visit(kind.end);
    visit(kind.step);
  } else if constexpr (kIsOneOf<Kind, Call, TileOp>) {
    for (auto& argument : kind.arguments) {
      if (auto* value = std::get_if<Expr>(&argument)) {
        visit(*value);
      } else if (auto* values = std::get_if<Exprs>(&argument)) {
        for (auto& each : *values) visit(each);
      } else if (auto* region = std::get_if<Region>(&argument)) {
        for (auto& slice : region->slices) {
          visit(slice.start);
          visit(slice.extent);
        }
      }
    }
  }
}

template <class Kind, class Visit>
void visit_blocks(Kind& kind, const Visit& visit) {
  if constexpr (kIsOneOf<Kind, If>) {
    visit(kind.then);
    visit(kind.otherwise);
  } else if constexpr (kIsOneOf<Kind, For, While, Role>) {
    visit(kind.body);
  }
}

}  // namespace

void walk(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  visit(expr);
  for (const Expr& child : children(expr)) walk(child, visit);
}

void walk(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for (const Block* inner : blocks_of(stmt)) walk(*inner, visit);
  }
}

bool has_any(const Block& block, const std::function<bool(const Stmt&)>& test) {
  bool found = false;
  walk(block, [&](const Stmt& stmt) { found = found || test(stmt); });
  return found;
}

std::vector<const Block*> blocks_of(const Stmt& stmt) {
  std::vector<const Block*> blocks;
  std::visit(
      [&](const auto& kind) { visit_blocks(kind, [&](const Block& b) { blocks.push_back(&b); }); },
      stmt->kind);
  return blocks;
}

void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit) {
  std::visit([&](const auto& kind) { visit_exprs(kind, visit); }, stmt->kind);
}

void for_each_region(const Stmt& stmt, const std::function<void(const Region&)>& visit) {
  const Arguments* arguments = nullptr;
  if (const auto* call = stmt.as<Call>()) arguments = &call->arguments;
  if (const auto* op = stmt.as<TileOp>()) arguments = &op->arguments;
  if (arguments == nullptr) return;
  for (const Argument& argument : *arguments) {
    if (const auto* region = std::get_if<Region>(&argument)) visit(*region);
  }
}

Expr bound_variable(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>()) return let->variable;
  if (const auto* loop = stmt.as<For>()) return loop->variable;
  if (const auto* call = stmt.as<Call>()) return call->result;
  return {};
}

Buffer bound_buffer(const Stmt& stmt) {
  if (const auto* allocation = stmt.as<Allocate>()) return allocation->buffer;
  if (const auto* view = stmt.as<View>()) return view->buffer;
  return nullptr;
}

void for_each_use(const Stmt& stmt, const std::function<void(const Expr&)>& variable,
                  const std::function<void(const Buffer&)>& buffer) {
  const std::function<void(const Expr&)> note = [&](const Expr& node) {
    if (node.as<Variable>()) variable(node);
    if (const auto* read = node.as<Load>()) buffer(read->buffer);
    if (const auto* place = node.as<Address>()) buffer(place->buffer);
  };
  for_each_expr(stmt, [&](const Expr& expr) { walk(expr, note); });
  for_each_region(stmt, [&](const Region& region) { buffer(region.buffer); });
  if (const auto* store = stmt.as<Store>()) buffer(store->buffer);
  if (const Buffer bound = bound_buffer(stmt)) {
    for (const Expr& extent : bound->shape) walk(extent, note);
    for (const Expr& stride : bound->strides) walk(stride, note);
  }
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  const Exprs& old = children(expr);
  Exprs changed;
  for (size_t i = 0; i < old.size(); ++i) {
    Expr child = rewrite(old[i], change);
    if (child.same_as(old[i])) continue;
    if (changed.empty()) changed = old;
    changed[i] = std::move(child);
  }
  return changed.empty() ? change(expr) : change(rebuilt(expr, std::move(changed)));
}

Block rewrite(const Block& block, const std::function<void(const Stmt&, Block&)>& change) {
  Block result;
  result.reserve(block.size());
  for (const Stmt& stmt : block) {
    const Stmt inner = map_blocks(stmt, [&](const Block& body) { return rewrite(body, change); });
    located(stmt->location, [&] { change(inner, result); });
  }
  return result;
}

Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& change) {
  return std::visit(
      [&](const auto& kind) {
        size_t kept = 0;
        Exprs changed;  // from the first that differs on
        visit_exprs(kind, [&](const Expr& old) {
          Expr expr = change(old);
          if (changed.empty() && expr.same_as(old)) {
            ++kept;
          } else {
            changed.push_back(std::move(expr));
          }
        });
        if (changed.empty()) return stmt;
        auto copy = kind;
        size_t position = 0;
        visit_exprs(copy, [&](Expr& expr) {
          if (position >= kept) expr = std::move(changed[position - kept]);
          ++position;
        });
        return Stmt(std::move(copy), stmt->location);
      },
      stmt->kind);
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& change) {
  if (const auto* branch = stmt.as<If>()) {
    return {If{branch->condition, change(branch->then), change(branch->otherwise)}, stmt->location};
  }
  if (blocks_of(stmt).empty()) return stmt;
  return std::visit(
      [&](auto kind) {
        visit_blocks(kind, [&](Block& block) { block = change(block); });
        return Stmt(std::move(kind), stmt->location);
      },
      stmt->kind);
}

void append(Block& block, const Block& more) {
  block.insert(block.end(), more.begin(), more.end());
}

}  // namespace ww::compiler
