// Fits a kernel to the calls that are like one call.
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// What a call passes for a parameter: a tensor, an integer, or something else.
struct PassedTensor {
  uint64_t address = 0;
  Shape shape;
  Shape strides;
};
using Passed = std::variant<std::monostate, int64_t, PassedTensor>;

// `kernel`, taking tensors as well or as badly aligned as these, and knowing which strides are 1,
// which extents are not 0, and what divides the numbers that its vectors depend on. The host
// asserts what it knows. A call that does not suit the kernel gives it back as it is.
Kernel specialized(Kernel kernel, const std::vector<Passed>& call);

}  // namespace ww::compiler
