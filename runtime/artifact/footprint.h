// The bytes that a strided tensor covers, and how two such sets lie to each other.
#pragma once

#include "runtime/artifact/bind.h"

namespace ww {

// Whether they share a byte. Strides so tangled that this would take long to tell are taken to.
bool overlap(const TensorArgument& a, const TensorArgument& b);

// Whether each index names the same bytes in both.
bool coincide(const TensorArgument& a, const TensorArgument& b);

// Whether `map` reaches bytes that are not `tensor`'s. One whose strides go all the way round the
// address space describes windows, and leaves it to its coordinates to stay inside.
bool reaches_outside(const TensorMap& map, const TensorArgument& tensor);

}  // namespace ww
