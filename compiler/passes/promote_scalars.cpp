// Turns variables that are assigned once into Lets, so that what is known of their values is known
// of them.
//
// Before: `row = bx * 128` is a mutable scalar, as every plain assignment is.
// After:  a scalar remains only if it is assigned again or its address is taken.
//
//   row: T.int32            =>   row: T.let = bx * 128
//   row = bx * 128
#include <unordered_map>

#include "compiler/ir/builder.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// Each scalar's value, once its store has been passed.
using Promoted = std::unordered_map<Buffer, Expr>;

// The scalars that are stored to straight after they are made.
void find_initialised(const Block& block, Promoted& found) {
  for (size_t i = 0; i < block.size(); ++i) {
    for (const Block* inner : blocks_of(block[i])) find_initialised(*inner, found);
    const auto* made = block[i].as<Allocate>();
    const auto* store = i + 1 < block.size() ? block[i + 1].as<Store>() : nullptr;
    if (made == nullptr || store == nullptr || store->buffer != made->buffer ||
        !made->buffer->is_scalar) {
      continue;
    }
    bool reads_itself = false;
    walk(store->value, [&](const Expr& node) {
      reads_itself |= node.as<Load>() != nullptr && node.as<Load>()->buffer == made->buffer;
    });
    if (!reads_itself) found[made->buffer] = {};
  }
}

Promoted find_promotable(const Block& body) {
  Promoted found;
  find_initialised(body, found);
  std::unordered_map<Buffer, int> stores;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>(); store && ++stores[store->buffer] > 1) {
      found.erase(store->buffer);
    }
    for_each_region(stmt, [&](const Region& region) { found.erase(region.buffer); });
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        if (const auto* place = node.as<Address>()) found.erase(place->buffer);
      });
    });
  });
  return found;
}

Block with_scalars_promoted(const Block& block) {
  Promoted promoted = find_promotable(block);
  const auto replace_reads = [&](const Expr& expr) {
    if (!expr->reads_memory) return expr;
    return rewrite(expr, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      return read != nullptr && promoted.contains(read->buffer) ? promoted.at(read->buffer) : node;
    });
  };
  return rewrite(block, [&](const Stmt& stmt, Block& out) {
    if (const auto* made = stmt.as<Allocate>(); made && promoted.contains(made->buffer)) return;
    if (const auto* store = stmt.as<Store>(); store && promoted.contains(store->buffer)) {
      Builder code;
      code.location = stmt->location;
      promoted[store->buffer] = code.let(store->buffer->name, replace_reads(store->value));
      append(out, code.close());
    } else {
      out.push_back(map_exprs(stmt, replace_reads));
    }
  });
}

}  // namespace

void promote_scalars(Kernel& kernel, const Target& /*target*/) {
  kernel.body = without_aliases(with_scalars_promoted(kernel.body));
}

}  // namespace ww::compiler
