// Builds a vectorized loop out of an unrolled one and tile copies, which move the widest vectors
// that are provably aligned.
//
//   for i in T.vectorized(4):        a = T.alloc_local((4,)); Tx.copy(a, A[j : j + 4])
//       B[j + i] = 2 * A[j + i]  =>  b = T.alloc_local((4,))
//                                    for i in T.unroll(4): b[i] = 2 * a[i]
//                                    Tx.copy(B[j : j + 4], b)
//
// The author promises that no buffer which the loop writes overlaps another that it uses. An access
// stays as it is unless it is unconditional and steps by one element, and so does every access to a
// buffer that is written and reached in two ways.
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

Block vectorize(const For& loop, const Location& location);

}  // namespace ww::compiler
