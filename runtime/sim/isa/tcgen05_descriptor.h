#pragma once

#include "runtime/sim/isa/matrix_operand.h"
#include "runtime/sim/isa/tcgen05.h"

namespace ww::sim {

enum class MmaKind : uint8_t { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };

constexpr bool is_block_scaled(MmaKind kind) { return kind >= MmaKind::mxf8f6f4; }

// What the opcode and the target say of an MMA.
struct MmaOpcode {
  int group;
  MmaKind kind;
  bool weight_stationary;
  Chip chip;
};

// The 32-bit instruction descriptor of tcgen05.mma. ptxas cannot check it, so this does.
struct InstructionDescriptor {
  int m = 0;  // of the whole pair, if there is one
  int n = 0;
  OperandForm a, b;  // of one CTA
  Accumulator accumulator = Accumulator::f32;
  bool scales_are_e8m0 = false;
  int a_scale_id = 0;
  int b_scale_id = 0;

  // Faults on bits that the hardware does not define.
  InstructionDescriptor(const Warp& warp, int lane, uint32_t bits, const MmaOpcode& opcode);
};

}  // namespace ww::sim
