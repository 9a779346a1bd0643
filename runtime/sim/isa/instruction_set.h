// Every instruction that the simulator models.
//
// An instruction is one function. It takes what it needs from the Decoder, modifiers by name and
// operands in order, and returns the action that executes it:
//
//   set["activemask"] = [](Decoder& d) -> Action {
//     const Operand result = d.result(d.type());
//     return [=](Warp& warp, Lanes lanes) { warp.registers.fill(result, lanes, lanes); };
//   };
//
// A modifier or an operand that it leaves untaken is an error, so nothing passes unmodelled.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace ww::sim {

void add_atomics(InstructionSet& set);
void add_barriers(InstructionSet& set);
void add_bit_operations(InstructionSet& set);
void add_bulk_copies(InstructionSet& set);
void add_calls(InstructionSet& set);
void add_collectives(InstructionSet& set);
void add_comparisons(InstructionSet& set);
void add_control_flow(InstructionSet& set);
void add_conversions(InstructionSet& set);
void add_cp_async(InstructionSet& set);
void add_fences(InstructionSet& set);
void add_float_arithmetic(InstructionSet& set);
void add_integer_arithmetic(InstructionSet& set);
void add_launch_control(InstructionSet& set);
void add_loads_and_stores(InstructionSet& set);
void add_mbarriers(InstructionSet& set);
void add_mma_sync(InstructionSet& set);
void add_moves(InstructionSet& set);
void add_notes(InstructionSet& set);
void add_tcgen05_allocation(InstructionSet& set);
void add_tcgen05_copies(InstructionSet& set);
void add_tcgen05_loads_and_stores(InstructionSet& set);
void add_tcgen05_mma(InstructionSet& set);
void add_tensor_maps(InstructionSet& set);
void add_video(InstructionSet& set);
void add_wgmma(InstructionSet& set);
void add_wmma(InstructionSet& set);

}  // namespace ww::sim
