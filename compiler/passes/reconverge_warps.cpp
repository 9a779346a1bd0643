// Brings a warp's lanes together before an instruction that they must execute as one.
//
// After: between a branch or loop on which lanes may disagree and the next such instruction, there
//        is a warp_sync. ptxas drops the ones that it can prove needless.
//
//   if elected: A     =>   if elected: A
//   cta_sync()             warp_sync(); cta_sync()
#include <unordered_set>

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

// `is_apart` says whether the lanes may have parted, on the way in and then on the way out.
Block reconverge(const Block& block, const Variance& variance, bool& is_apart) {
  Block out;
  for (const Stmt& stmt : block) {
    if (const auto* call = stmt.as<Call>()) {
      const bool is_collective = call->instruction->issuer != Scope::thread;
      if (is_collective && is_apart) {
        out.emplace_back(make_call("cuda.warp_sync", {}), stmt->location);
      }
      if (is_collective || call->instruction->name == "cuda.warp_sync") is_apart = false;
    }
    if (blocks_of(stmt).empty()) {
      out.push_back(stmt);
      continue;
    }
    // A loop's body also follows itself, and that may be after any of its branches.
    bool at_entry = is_apart;
    if (!stmt.as<If>()) {
      walk(Block{stmt}, [&](const Stmt& inner) {
        at_entry = at_entry || (!blocks_of(inner).empty() && variance.diverges(inner));
      });
      is_apart = at_entry;
    }
    out.push_back(map_blocks(stmt, [&](const Block& inner) {
      bool at_exit = at_entry;
      Block changed = reconverge(inner, variance, at_exit);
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
