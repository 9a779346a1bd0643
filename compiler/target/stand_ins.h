// What older targets run in place of some newer instructions, so that one source serves them all.
#pragma once

#include "compiler/target/instruction.h"

namespace ww::compiler {

// The row that `target` runs in place of `row`, which it lacks. It has the same name and operands,
// and no PTX if nothing need be done. Null if the target has `row` itself, or nothing for it.
const Instruction* stand_in_for(const Instruction& row, const Target& target);

inline bool can_run(const Instruction& row, const Target& target) {
  return target.has(row.needs) || stand_in_for(row, target) != nullptr;
}

}  // namespace ww::compiler
