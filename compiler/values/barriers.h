// Puts a barrier between each two accesses by a group's threads that could otherwise race.
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

struct GroupAccess {
  Buffer buffer;
  Touch touch = Touch::reads;
  Scope scope = Scope::cta;
  bool operator==(const GroupAccess&) const = default;
};
using GroupAccesses = std::vector<GroupAccess>;

struct Hazards {
  // Whether every thread of the group reaches `stmt`, and it is one step: no barrier goes within
  // it.
  std::function<bool(const Stmt&)> is_step;
  // Those of a step.
  std::function<GroupAccesses(const Stmt&)> accesses;
  std::function<bool(const GroupAccess& earlier, const GroupAccess& later)> clash;
};

// Each barrier comes as late as it can, but outside a loop if it is needed only on the way in.
Block with_barriers(const Block& block, const Hazards& hazards);

// Without each barrier that the compiler has put just after another, with only registers touched
// between.
Block without_idle_barriers(const Block& block);

// The scope whose threads meet at `stmt`, if it is a barrier.
std::optional<Scope> barrier_in(const Stmt& stmt);

}  // namespace ww::compiler
