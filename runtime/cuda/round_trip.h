// Running on a GPU for a caller that has no library to hold tensors there.
#pragma once

#include <span>

#include "runtime/cuda/kernel.h"

namespace ww::cuda {

// Copies CPU tensors to the kernel's GPU, runs it to its end, and copies back those that it writes.
// Each tensor gets its own copy, so they must not overlap.
void run_on_copies(const Kernel& kernel, std::span<const Argument> arguments);

}  // namespace ww::cuda
