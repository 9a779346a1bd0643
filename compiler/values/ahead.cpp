#include "compiler/values/ahead.h"

#include <algorithm>

#include "compiler/analysis/overlap.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// What a loop's body does that a load could not run ahead of.
class Changes {
 public:
  Changes(const For& loop, Analyzer known) : known_(std::move(known)) {
    walk(loop.body, [&](const Stmt& stmt) {
      known_.bind(stmt);
      if (stmt.as<View>()) return;
      const Stmt own = map_blocks(stmt, [](const Block& /*inner*/) { return Block(); });
      for_each_touch(own, [&](const Buffer& buffer, Touch touch) {
        if (touch != Touch::reads) written_.insert(buffer);
      });
    });
  }

  // Two parameters are apart, as order_tiles has seen to.
  bool reaches(const Buffer& buffer) const {
    return std::ranges::any_of(written_, [&](const Buffer& written) {
      const Aliasing aliasing = aliasing_of(whole(buffer), whole(written), known_);
      return aliasing.overlap != Overlap::none && aliasing.first == nullptr;
    });
  }

 private:
  Analyzer known_;
  Buffers written_;
};

bool leaves_early(const Block& block, bool is_own) {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    if (const auto* jump = stmt.as<Jump>()) return is_own || *jump == Jump::exit_thread;
    const bool is_loop = stmt.as<For>() || stmt.as<While>();
    return std::ranges::any_of(blocks_of(stmt), [&](const Block* inner) {
      return leaves_early(*inner, is_own && !is_loop);
    });
  });
}

// Fills in the load's preparation, or says what stands in the way.
std::optional<Warning> prepare(AheadLoad& load, const Block& body, const Changes& changes) {
  std::unordered_set<const void*> needed;
  Buffer changed = changes.reaches(load.source().buffer) ? load.source().buffer : nullptr;
  const auto need = [&](const Stmt& stmt) {
    for_each_use(
        stmt, [&](const Expr& variable) { needed.insert(variable.get()); },
        [&](const Buffer& buffer) {
          if (buffer == load.tile()) return;
          needed.insert(buffer.get());
          if (changes.reaches(buffer)) changed = buffer;
        });
  };
  need(load.stmt);
  for (size_t i = load.position; i-- > 0;) {
    const Stmt& stmt = body[i];
    if (!needed.contains(bound_variable(stmt).get()) && !needed.contains(bound_buffer(stmt).get()))
      continue;
    if (const auto* call = stmt.as<Call>(); call && !is_pure(*call)) {
      return Warning{fmt::format("its place depends on T.{}", call->instruction->name),
                     "work that out before the loop"};
    }
    need(stmt);
    load.preparation.insert(load.preparation.begin(), stmt);
  }
  if (changed == nullptr) return std::nullopt;
  return Warning{fmt::format("it depends on {}, which the loop changes", changed->name),
                 "work its place out from the loop's index, and write to another tensor"};
}

// Calls `visit` on each load that is within another statement, and not in a pipelined loop of its
// own.
void for_each_inner_load(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    if (stmt.as<For>() && stmt.as<For>()->stages > 0) continue;
    for (const Block* inner : blocks_of(stmt)) {
      for (const Stmt& each : *inner) {
        if (is_tile_load(each)) visit(each);
      }
      for_each_inner_load(*inner, visit);
    }
  }
}

}  // namespace

std::vector<AheadLoad> loads_ahead(const For& loop, const Analyzer& known, Kernel& kernel) {
  const auto warn = [&](const Stmt& stmt, const Warning& why) {
    kernel.warnings.push_back(
        {"this load does not run ahead, since " + why.cause, why.fix, stmt->location});
  };
  for_each_inner_load(loop.body, [&](const Stmt& stmt) {
    warn(stmt, {"it is within a branch or an inner loop", "load it in the pipelined loop itself"});
  });
  const Changes changes(loop, known);
  const bool is_left = leaves_early(loop.body, true);
  std::vector<AheadLoad> loads;
  for (size_t i = 0; i < loop.body.size(); ++i) {
    if (!is_tile_load(loop.body[i])) continue;
    AheadLoad load{i, loop.body[i]};
    if (is_left) {
      warn(load.stmt, {"the loop has a `break`, `continue` or `return`",
                       "work out its bounds before it starts"});
    } else if (const auto obstacle = prepare(load, loop.body, changes)) {
      warn(load.stmt, *obstacle);
    } else {
      loads.push_back(std::move(load));
    }
  }
  return loads;
}

Expr Round::exists() const {
  const Expr distance = loop_.step * steps_;
  const Expr left = loop_.end - index_;
  return select(loop_.step < 0, left < distance, distance < left);
}

TileOp Round::prepare(const AheadLoad& load, Builder& code) const {
  Renaming renaming;
  renaming.replace(loop_.variable, index_ + loop_.step * steps_);
  code.location = load.stmt->location;
  code.emit_all(renaming.copy_of(load.preparation));
  return *renaming(load.stmt).as<TileOp>();
}

}  // namespace ww::compiler
