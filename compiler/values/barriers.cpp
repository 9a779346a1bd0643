#include "compiler/values/barriers.h"

#include <algorithm>

#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

void add(GroupAccesses& set, const GroupAccesses& more) {
  for (const GroupAccess& access : more) {
    if (std::ranges::count(set, access) == 0) set.push_back(access);
  }
}

// `pending` holds the accesses that no barrier has yet followed.
class BarrierPlacer {
 public:
  explicit BarrierPlacer(const Hazards& hazards) : hazards_(hazards) {}

  // Loops are `settled` once they have the barriers that they need between their own rounds.
  Block visit(const Block& block, GroupAccesses& pending, bool settled) const {
    Block result;
    for (const Stmt& stmt : block) {
      const bool is_loop = stmt.as<For>() || stmt.as<While>();
      if (const auto scope = barrier_in(stmt)) {
        pass_barrier(*scope, pending);
        result.push_back(stmt);
      } else if (hazards_.is_step(stmt)) {
        const GroupAccesses own = hazards_.accesses(stmt);
        separate(pending, own, stmt, result);
        add(pending, own);
        result.push_back(stmt);
      } else {
        if (is_loop) separate(pending, all_of({stmt}), stmt, result);
        GroupAccesses after = is_loop || stmt.as<Role>() ? pending : GroupAccesses();
        result.push_back(map_blocks(stmt, [&](const Block& inner) {
          GroupAccesses own = is_loop ? GroupAccesses() : pending;
          Block changed = is_loop ? rounds(inner, own, settled) : visit(inner, own, settled);
          add(after, own);
          return changed;
        }));
        if (!blocks_of(stmt).empty()) pending = std::move(after);
      }
    }
    return result;
  }

 private:
  Block rounds(const Block& body, GroupAccesses& last, bool settled) const {
    Block once = visit(body, last, settled);
    const auto jumps = [](const Stmt& stmt) { return stmt.as<Jump>() != nullptr; };
    if (has_any(body, jumps)) last = all_of(body);
    GroupAccesses carried = last;
    return settled ? once : visit(once, carried, true);
  }

  GroupAccesses all_of(const Block& block) const {
    GroupAccesses all;
    for (const Stmt& stmt : block) {
      if (hazards_.is_step(stmt)) {
        add(all, hazards_.accesses(stmt));
      } else {
        for (const Block* inner : blocks_of(stmt)) add(all, all_of(*inner));
      }
    }
    return all;
  }

  static void pass_barrier(Scope scope, GroupAccesses& pending) {
    std::erase_if(pending, [&](const GroupAccess& access) { return access.scope <= scope; });
  }

  void separate(GroupAccesses& pending, const GroupAccesses& next, const Stmt& stmt,
                Block& out) const {
    for (const GroupAccess& later : next) {
      const auto clashes = [&](const GroupAccess& earlier) {
        return earlier.scope == later.scope && hazards_.clash(earlier, later);
      };
      if (std::ranges::none_of(pending, clashes)) continue;
      Builder code = builder_at(stmt);
      synchronise(later.scope, code);
      append(out, code.close());
      pass_barrier(later.scope, pending);
    }
  }

  const Hazards& hazards_;
};

}  // namespace

Block with_barriers(const Block& block, const Hazards& hazards) {
  GroupAccesses pending;
  return BarrierPlacer(hazards).visit(block, pending, false);
}

Block without_idle_barriers(const Block& block) {
  Block result;
  std::optional<Scope> met;
  for (size_t i = 0; i < block.size(); ++i) {
    const Stmt& stmt = block[i];
    const auto scope = barrier_in(stmt);
    // One of ours has the place of the statement that needs it.
    const bool is_ours = i + 1 < block.size() && block[i + 1]->location == stmt->location;
    if (scope && is_ours && met >= scope) continue;
    result.push_back(map_blocks(stmt, without_idle_barriers));
    bool reaches_out = has_any(
        {stmt}, [](const Stmt& each) { return each.as<Call>() && !is_pure(*each.as<Call>()); });
    for_each_touch(stmt, [&](const Buffer& buffer, Touch /*touch*/) {
      reaches_out |= buffer->space != Space::local && !stmt.as<View>();
    });
    if (reaches_out) met = scope;
  }
  return result;
}

std::optional<Scope> barrier_in(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  for (const Scope scope : {Scope::warp, Scope::warpgroup, Scope::cta, Scope::cluster}) {
    if (call != nullptr && call->instruction->name == barrier_of(scope)) return scope;
  }
  return std::nullopt;
}

}  // namespace ww::compiler
