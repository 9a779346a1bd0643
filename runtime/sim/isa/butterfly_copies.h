// Lets lanes store their copies of one sum to one place, although the copies were rounded apart.
//
// After `x += shfl.bfly(x, 16)`, lanes 0 and 16 hold the same sum, and both may store it. But if x
// is a product, a compiler fuses it into the addition, so that each lane rounds only the other's
// half:
//
//   mul.f32 %f1, %a, %b;
//   shfl.sync.bfly.b32 %f2, %f1, 16, 31, -1;
//   fma.rn.f32 %f3, %a, %b, %f2;
//   st.shared.f32 [%r1], %f3;      // either copy will do, so this is no race
#pragma once

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// The bits in which the lanes of a butterfly shuffle differ, or 0 for any other statement.
uint32_t butterfly_distance(const ptx::Statement& statement);

// Makes such stores to shared memory keep the lowest lane's copy. The program's first instructions
// are the kernel's statements.
void merge_butterfly_copies(const ptx::Kernel& kernel, Program& program);

}  // namespace ww::sim
