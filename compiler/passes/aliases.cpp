// Replaces each name for a constant or for another name by what it stands for, as the builder does.
#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {

Block without_aliases(const Block& block) {
  // A buffer keeps its identity, and with it the names in its shape.
  std::unordered_set<const ExprNode*> in_shapes;
  walk(block, [&](const Stmt& stmt) {
    const Buffer buffer = bound_buffer(stmt);
    if (buffer == nullptr) return;
    for (const Exprs* sizes : {&buffer->shape, &buffer->strides}) {
      for (const Expr& size : *sizes) {
        walk(size, [&](const Expr& node) { in_shapes.insert(node.get()); });
      }
    }
  });

  std::unordered_map<const ExprNode*, Expr> aliases;
  const auto resolve = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      const auto found = aliases.find(node.get());
      return found != aliases.end() ? found->second : node;
    });
  };
  return rewrite(block, [&](const Stmt& original, Block& out) {
    const Stmt stmt = aliases.empty() ? original : map_exprs(original, resolve);
    const auto* let = stmt.as<Let>();
    if (let && let->value->size == 1 && !let->value.as<Address>() && !let->value.as<Load>() &&
        !in_shapes.contains(let->variable.get())) {
      aliases[let->variable.get()] = let->value;
      return;
    }
    if (let != nullptr) aliases.erase(let->variable.get());  // a copy of a block binds it again
    out.push_back(stmt);
  });
}

}  // namespace ww::compiler
