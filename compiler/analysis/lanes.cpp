#include "compiler/analysis/lanes.h"

#include <algorithm>

#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

bool is_loop(const Stmt& stmt) { return stmt.as<For>() != nullptr || stmt.as<While>() != nullptr; }

bool result_varies(const Stmt& stmt, bool operands_vary) {
  const auto* call = stmt.as<Call>();
  if (call == nullptr) return operands_vary;
  return call->instruction->varies_by_lane || (operands_vary && !converges(stmt));
}

}  // namespace

Variance::Variance(const Block& body) {
  // Whatever an instruction or a pointer can reach is given up on.
  walk(body, [&](const Stmt& stmt) {
    for_each_region(stmt, [&](const Region& region) { varying_.insert(region.buffer.get()); });
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        if (const auto* place = node.as<Address>()) varying_.insert(place->buffer.get());
      });
    });
  });
  for (size_t known = SIZE_MAX; known != varying_.size() + moving_.size();) {
    known = varying_.size() + moving_.size();
    learn(body, false, nullptr);
  }
}

bool Variance::varies(const Expr& expr) const {
  if (const auto* which = expr.as<Special>()) {
    return *which <= Special::thread_z || *which == Special::thread_rank;
  }
  if (expr.as<Variable>()) return varying_.contains(expr.get());
  const auto* read = expr.as<Load>();
  const auto* place = expr.as<Address>();
  return (read && (!read->buffer->is_scalar || varying_.contains(read->buffer.get()))) ||
         (place && moving_.contains(place->buffer.get())) ||
         std::ranges::any_of(children(expr), [&](const Expr& part) { return varies(part); });
}

bool Variance::diverges(const Stmt& stmt) const {
  bool found = varying_.contains(stmt.operator->());
  for_each_expr(stmt, [&](const Expr& expr) { found = found || varies(expr); });
  return found;
}

void Variance::learn(const Block& block, bool is_divergent, const StmtNode* loop) {
  for (const Stmt& stmt : block) {
    // Most statements are these, of which there is nothing more to learn.
    const auto* store = stmt.as<Store>();
    const auto* let = stmt.as<Let>();
    if (store ? !store->buffer->is_scalar : let && varying_.contains(let->variable.get())) continue;
    const bool varying = diverges(stmt);
    if (const Expr bound = bound_variable(stmt); bound && result_varies(stmt, varying)) {
      varying_.insert(bound.get());
    }
    if (const auto* view = stmt.as<View>(); view && varying) moving_.insert(view->buffer.get());
    if (store && (varying || is_divergent)) {
      varying_.insert(store->buffer.get());
    }
    if (stmt.as<Jump>() && is_divergent && loop != nullptr) varying_.insert(loop);
    const StmtNode* innermost = is_loop(stmt) ? stmt.operator->() : loop;
    for (const Block* inner : blocks_of(stmt)) learn(*inner, is_divergent || varying, innermost);
  }
}

bool is_collective(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->issuer != Scope::thread;
}

bool converges(const Stmt& stmt) {
  constexpr int64_t kAllLanes = 0xFFFFFFFF;
  const auto* call = stmt.as<Call>();
  if (call == nullptr) return false;
  const Expr* lanes = argument<Expr>(*call, "mask");
  return is_collective(stmt) || call->instruction->name == "cuda.warp_sync" ||
         (lanes != nullptr && lanes->constant() == kAllLanes);
}

bool jumps_out(const Block& body, Jump jump) {
  return std::ranges::any_of(body, [&](const Stmt& stmt) {
    if (stmt.as<Jump>()) return *stmt.as<Jump>() == jump;
    return (jump == Jump::exit_thread || !is_loop(stmt)) &&
           std::ranges::any_of(blocks_of(stmt),
                               [&](const Block* inner) { return jumps_out(*inner, jump); });
  });
}

}  // namespace ww::compiler
