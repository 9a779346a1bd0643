// Visits and rewrites the IR. This is the one place that knows each node's children.
#pragma once

#include <functional>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// Calls `visit` on `expr` and on everything within it, parents first.
void walk(const Expr& expr, const std::function<void(const Expr&)>& visit);
// Calls `visit` on each statement, at any depth, parents first.
void walk(const Block& block, const std::function<void(const Stmt&)>& visit);
// Whether any statement, at any depth, passes `test`.
bool has_any(const Block& block, const std::function<bool(const Stmt&)>& test);

// A statement's own parts, without those of the statements within it.
std::vector<const Block*> blocks_of(const Stmt& stmt);
void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit);
void for_each_region(const Stmt& stmt, const std::function<void(const Region&)>& visit);

// The variable that `stmt` binds for the statements after it or within it, and likewise the buffer.
Expr bound_variable(const Stmt& stmt);
Buffer bound_buffer(const Stmt& stmt);

// Reports each variable and buffer that `stmt` itself needs to be in scope.
void for_each_use(const Stmt& stmt, const std::function<void(const Expr&)>& variable,
                  const std::function<void(const Buffer&)>& buffer);

// Passes every node through `change`, children first.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change);

// Passes every statement to `change`, children first; it appends what replaces the statement.
Block rewrite(const Block& block, const std::function<void(const Stmt&, Block&)>& change);

// `stmt` with each of its own expressions, or each of its own blocks, replaced.
Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& change);
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& change);

void append(Block& block, const Block& more);

}  // namespace ww::compiler
