// Has a thread's loops over its 16-bit floats take them two at a time, as its registers hold them.
// The results are the same.
//
//   for j in T.unroll(8):             for j in T.unroll(0, 8, 2):
//       y[j] = x[j] * scale[0]   =>       y.vstore([j], x.vload([j], "float16x2") * scale[0])
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// `block` is what SpreadCode::for_each wrote.
Block in_pairs(const Block& block);

}  // namespace ww::compiler
