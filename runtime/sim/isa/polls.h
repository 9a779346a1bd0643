#pragma once

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Sets Instruction::polls on the strong loads and atomics that decide when a loop ends.
void find_polls(Program& program);

}  // namespace ww::sim
