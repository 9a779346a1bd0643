// Finds the threads that execute a load and can never use its value. Such a read races with
// nothing.
//
// Triton gives a tile of 64 elements to 128 threads by having each element loaded twice, and stored
// only by the first of its two threads:
//
//   ld.global.b32 %r1, [%rd1];          // thread 64 reads what thread 0 may have overwritten
//   add.f32 %r2, %r1, 0f3F800000;
//   and.b32 %r8, %tid.x, 64;
//   setp.eq.b32 %p1, %r8, 0;
//   @%p1 st.global.b32 [%rd1], %r2;     // but only threads 0 to 63 do anything with it
//
// So this works out which guards the thread's index alone makes false, and follows the threads that
// remain from each effect back to the loads that feed it.
#pragma once

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Makes such a load's `members` a constant whose word w holds the lanes of warp w that may use the
// value. The program's first instructions are the kernel's statements.
void find_spare_loads(const ptx::Kernel& kernel, Program& program);

}  // namespace ww::sim
