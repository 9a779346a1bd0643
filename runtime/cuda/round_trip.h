// Running on a GPU for a caller that has no library to hold tensors there.
#pragma once

#include <span>

#include "runtime/cuda/kernel.h"

namespace ww::cuda {

// Copies the tensors that are on the CPU to the kernel's GPU, runs it to its end, and copies back
// those that it writes. Each gets its own copy, so they must not overlap.
//
// With `map_last`, the last argument's copy is in page-locked host memory instead. It comes back
// even if the kernel faults, which loses all that is on the GPU.
void run_on_copies(const Kernel& kernel, std::span<const Argument> arguments,
                   abi::Stream stream = nullptr, bool map_last = false);

}  // namespace ww::cuda
