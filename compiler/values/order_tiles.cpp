// Makes the loads and stores of tile values happen in the order in which they are written.
//
// Before: which thread holds an element is not known, so a store may race with any other access.
// After:  barriers part them, and the tensors that a pipelined loop reads ahead are known not to be
//         those that it writes. No copy is a cluster's.
//
//   Tx.cta.copy(x, X[0:64, 0:64])        Tx.cta.copy(x, X[0:64, 0:64])
//   Tx.cta.copy(X[0:64, 0:64], y)   =>   T.cuda.cta_sync()
//                                        Tx.cta.copy(X[0:64, 0:64], y)
#include <algorithm>

#include "compiler/analysis/overlap.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/threads.h"
#include "compiler/values/barriers.h"
#include "compiler/values/passes.h"

namespace ww::compiler {
namespace {

bool is_memory(const Buffer& buffer) {
  return !buffer->holders && (buffer->space == Space::global || buffer->space == Space::shared);
}

// The scope of a statement that moves or computes tile values.
std::optional<Scope> tile_scope_of(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return loop->sharers;
  const auto* op = stmt.as<TileOp>();
  if (op == nullptr || tile_op_in(stmt, Family::gemm_async)) return std::nullopt;
  bool has_values = false;
  for_each_region(stmt, [&](const Region& region) { has_values |= is_tile_value(region.buffer); });
  return has_values ? std::optional(op->scope) : std::nullopt;
}

// A pointer into memory is taken only by atomics, which need no order among themselves.
bool may_race(const GroupAccess& a, const GroupAccess& b) {
  return a.touch != b.touch || a.touch == Touch::writes;
}

class Orderer {
 public:
  Orderer(Kernel& kernel, const Target& target) : kernel_(kernel), target_(target), known_(kernel) {
    walk(kernel.body, [&](const Stmt& stmt) { known_.bind(stmt); });
    survey(kernel.body);
  }

  Block run() {
    const Hazards hazards{
        [](const Stmt& stmt) { return tile_scope_of(stmt).has_value(); },
        [&](const Stmt& stmt) {
          GroupAccesses own = accesses_of(stmt);
          for (GroupAccess& access : own) access.scope = std::min(access.scope, Scope::cta);
          return own;
        },
        [&](const GroupAccess& a, const GroupAccess& b) {
          // A call may pass one tensor for two parameters.
          const Aliasing aliasing = aliasing_of(whole(a.buffer), whole(b.buffer), known_);
          return may_race(a, b) && aliasing.overlap != Overlap::none && !are_kept_apart(aliasing);
        }};
    return with_barriers(bracketed(fenced(kernel_.body)), hazards);
  }

 private:
  static GroupAccesses accesses_of(const Stmt& stmt) {
    GroupAccesses accesses;
    for_each_touch(stmt, [&](const Buffer& buffer, Touch touch) {
      if (is_memory(buffer))
        accesses.push_back({buffer, touch, tile_scope_of(stmt).value_or(Scope::thread)});
    });
    return accesses;
  }

  void survey(const Block& block) {
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<For>(); loop && loop->stages > 1) keep_apart(*loop);
      // The asynchronous units are the author's to wait for.
      if (stmt.as<View>() || tile_op_in(stmt, Family::copy_async) ||
          tile_op_in(stmt, Family::gemm_async))
        continue;
      const bool is_leaf = tile_scope_of(stmt).has_value();
      const Stmt own = is_leaf ? stmt : map_blocks(stmt, [&](const Block& inner) {
        survey(inner);
        return Block();
      });
      for (const GroupAccess& access : accesses_of(own)) {
        if (std::ranges::count(all_, access) < 2) all_.push_back(access);
      }
    }
  }

  void keep_apart(const For& loop) {
    for (const Stmt& reader : loop.body) {
      if (!is_tile_load(reader)) continue;
      const Buffer& source = region_of(*reader.as<TileOp>(), "src").buffer;
      for (const Stmt& stmt : loop.body) {
        for_each_touch(stmt, [&](const Buffer& buffer, Touch touch) {
          if (touch == Touch::reads || buffer->space != Space::global || stmt.as<View>()) return;
          Aliasing aliasing = aliasing_of(whole(source), whole(buffer), known_);
          aliasing.overlap = Overlap::possible;
          needs_ordering(aliasing, false, kernel_);
        });
      }
    }
  }

  bool are_kept_apart(const Aliasing& aliasing) const {
    return std::ranges::any_of(kernel_.disjoint, [&](const DisjointTensors& pair) {
      return !pair.or_same &&
             std::minmax(pair.first, pair.second) == std::minmax(aliasing.first, aliasing.second);
    });
  }

  // Whether it races with an access at which its own group cannot be made to meet.
  bool meets_strangers(const GroupAccess& access) const {
    return std::ranges::any_of(all_, [&](const GroupAccess& other) {
      if (!may_race(access, other)) return false;
      if (other.scope >= access.scope && access.scope != Scope::cluster) return false;
      const Aliasing aliasing = aliasing_of(whole(access.buffer), whole(other.buffer), known_);
      const bool is_itself = other == access && std::ranges::count(all_, access) == 1;
      return !is_itself && aliasing.overlap != Overlap::none && aliasing.first == nullptr;
    });
  }

  // The tensor cores may read the author's shared operand through another proxy than wrote it.
  Block fenced(const Block& block) const {
    Buffers operands;
    walk(block, [&](const Stmt& stmt) {
      if (!tile_op_in(stmt, Family::gemm) || !tile_scope_of(stmt)) return;
      for (const GroupAccess& access : accesses_of(stmt)) operands.insert(access.buffer);
    });
    if (operands.empty() || !(target_.has(Feature::wgmma) || target_.has(Feature::tcgen05)))
      return block;
    return fenced(block, operands);
  }

  Block fenced(const Block& block, const Buffers& operands) const {
    const auto writes_one = [&](const GroupAccess& access) {
      return access.touch != Touch::reads &&
             std::ranges::any_of(operands, [&](const Buffer& operand) {
               return operand->space == access.buffer->space &&
                      aliasing_of(whole(operand), whole(access.buffer), known_).overlap !=
                          Overlap::none;
             });
    };
    Builder code;
    for (const Stmt& stmt : block) {
      code.location = stmt->location;
      const bool is_by_threads = tile_scope_of(stmt) || stmt.as<Store>() ||
                                 (stmt.as<TileOp>() && !tile_op_in(stmt, Family::copy_async) &&
                                  !tile_op_in(stmt, Family::gemm_async));
      code.emit_all({is_by_threads ? stmt : map_blocks(stmt, [&](const Block& inner) {
        return fenced(inner, operands);
      })});
      if (is_by_threads && std::ranges::any_of(accesses_of(stmt), writes_one))
        code.call("ptx.fence.proxy_async", {{"shared::cta"}});
    }
    return code.close();
  }

  // With a barrier on each side of the tile statements that meet strangers.
  Block bracketed(const Block& block) const {
    Block result;
    const auto meet = [&](Scope scope, const Stmt& beside, const Stmt* neighbour) {
      if (neighbour != nullptr && barrier_in(*neighbour) >= scope) return;
      Builder code = builder_at(beside);
      synchronise(scope, code);
      append(result, code.close());
    };
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt& stmt = block[i];
      const auto scope = tile_scope_of(stmt);
      if (!scope) {
        result.push_back(map_blocks(stmt, [&](const Block& inner) { return bracketed(inner); }));
        continue;
      }
      const bool is_exposed = std::ranges::any_of(
          accesses_of(stmt), [&](const GroupAccess& access) { return meets_strangers(access); });
      const auto last = std::find_if(result.rbegin(), result.rend(),
                                     [](const Stmt& each) { return !each.as<Allocate>(); });
      if (is_exposed) meet(*scope, stmt, last != result.rend() ? &*last : nullptr);
      const TileOp* copy = tile_op_in(stmt, Family::copy);
      result.push_back(copy == nullptr ? stmt
                                       : Stmt(TileOp{copy->operation, std::min(*scope, Scope::cta),
                                                     copy->arguments},
                                              stmt->location));
      if (is_exposed) meet(*scope, stmt, i + 1 < block.size() ? &block[i + 1] : nullptr);
    }
    return result;
  }

  Kernel& kernel_;
  const Target& target_;
  Analyzer known_;
  GroupAccesses all_;  // each at most twice
};

}  // namespace

void order_tiles(Kernel& kernel, const Target& target) {
  if (has_tile_values(kernel)) kernel.body = Orderer(kernel, target).run();
}

}  // namespace ww::compiler
