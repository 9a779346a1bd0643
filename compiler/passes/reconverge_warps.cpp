// Brings a warp's lanes together before an instruction that they must execute as one.
//
// After: between a branch or loop on which lanes may disagree and the next such instruction, there
//        is a warp_sync. ptxas drops the ones that it can prove needless. A loop that needs one has
//        it before it goes round, since ptxas otherwise takes the whole loop to be divergent, and
//        gives it no uniform registers.
//
//   if elected: A     =>   if elected: A
//   cta_sync()             warp_sync(); cta_sync()
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// Which values may differ between the lanes of a warp.
class Variance {
 public:
  explicit Variance(const Block& body) {
    for (size_t known = SIZE_MAX; known != varying_.size();) {
      known = varying_.size();
      learn(body, false, nullptr);
    }
  }

  bool varies(const Expr& expr) const {
    bool found = false;
    walk(expr, [&](const Expr& node) {
      const auto* which = node.as<Special>();
      const auto* read = node.as<Load>();
      found |=
          varying_.contains(node.get()) ||
          (which != nullptr && (*which <= Special::thread_z || *which == Special::thread_rank)) ||
          (read != nullptr && (!read->buffer->is_scalar || varying_.contains(read->buffer.get())));
    });
    return found;
  }

  // Whether lanes may take different paths through `stmt`, or leave it at different times.
  bool diverges(const Stmt& stmt) const {
    bool found = varying_.contains(stmt.operator->());
    for_each_expr(stmt, [&](const Expr& expr) { found = found || varies(expr); });
    return found;
  }

 private:
  void learn(const Block& block, bool is_divergent, const StmtNode* loop) {
    for (const Stmt& stmt : block) {
      const bool varying = diverges(stmt);
      const auto* call = stmt.as<Call>();
      const Expr bound = bound_variable(stmt);
      if (bound && (varying || (call != nullptr && call->instruction->varies_by_lane))) {
        varying_.insert(bound.get());
      }
      if (const auto* store = stmt.as<Store>(); store && (varying || is_divergent)) {
        varying_.insert(store->buffer.get());
      }
      if (stmt.as<Jump>() && is_divergent && loop != nullptr) varying_.insert(loop);
      for_each_region(stmt, [&](const Region& region) { varying_.insert(region.buffer.get()); });
      for_each_expr(stmt, [&](const Expr& expr) {
        walk(expr, [&](const Expr& node) {
          if (const auto* place = node.as<Address>()) varying_.insert(place->buffer.get());
        });
      });
      const StmtNode* innermost = stmt.as<For>() || stmt.as<While>() ? stmt.operator->() : loop;
      for (const Block* inner : blocks_of(stmt)) learn(*inner, is_divergent || varying, innermost);
    }
  }

  std::unordered_set<const void*> varying_;  // variables, scalars, and loops with a divergent exit
};

bool is_collective(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->issuer != Scope::thread;
}

bool converges(const Stmt& stmt) {
  return is_collective(stmt) ||
         (stmt.as<Call>() && stmt.as<Call>()->instruction->name == "cuda.warp_sync");
}

// A loop whose every trip brings the lanes together, and runs to its end.
bool runs_in_step(const Stmt& loop) {
  const Block& body = *blocks_of(loop)[0];
  bool jumps = false;
  walk(body, [&](const Stmt& stmt) { jumps |= stmt.as<Jump>() != nullptr; });
  return !jumps && std::ranges::any_of(body, converges);
}

void converge(Block& block, const Location& location, bool& is_apart) {
  if (std::exchange(is_apart, false)) block.emplace_back(make_call("cuda.warp_sync", {}), location);
}

// `is_apart` says whether the lanes may have parted, on the way in and then on the way out.
Block reconverge(const Block& block, const Variance& variance, bool& is_apart) {
  Block out;
  for (const Stmt& stmt : block) {
    if (is_collective(stmt)) converge(out, stmt->location, is_apart);
    if (converges(stmt)) is_apart = false;
    if (blocks_of(stmt).empty()) {
      out.push_back(stmt);
      continue;
    }
    const bool is_in_step = !stmt.as<If>() && runs_in_step(stmt);
    bool at_entry = is_apart;
    if (!stmt.as<If>() && !is_in_step) {
      // A loop's body also follows itself, and that may be after any of its branches.
      walk(Block{stmt}, [&](const Stmt& inner) {
        at_entry = at_entry || (!blocks_of(inner).empty() && variance.diverges(inner));
      });
      is_apart = at_entry;
    }
    out.push_back(map_blocks(stmt, [&](const Block& inner) {
      bool at_exit = at_entry;
      Block changed = reconverge(inner, variance, at_exit);
      if (is_in_step) converge(changed, stmt->location, at_exit);
      is_apart |= at_exit;
      return changed;
    }));
    is_apart |= variance.diverges(stmt);
  }
  return out;
}

}  // namespace

void reconverge_warps(Kernel& kernel, const Target& /*target*/) {
  bool is_apart = false;
  kernel.body = reconverge(kernel.body, Variance(kernel.body), is_apart);
}

}  // namespace ww::compiler
