#pragma once

#include <vector>

#include "runtime/cudart/memory.h"
#include "runtime/cudart/streams.h"

namespace ww::cudart {

// The races of an operation on `stream` with an earlier one that may still be running.
std::vector<Finding> races_between(const Overlap& earlier, const Stream& stream,
                                   const Operation& later, const Memory& memory);

// The line that launched a kernel.
Party launcher_of(const Operation& launch, const Stream& stream);

}  // namespace ww::cudart
