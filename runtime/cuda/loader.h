// Putting a kernel's code on a GPU.
#pragma once

#include <string>

#include "runtime/artifact/artifact.h"
#include "runtime/cuda/driver_abi.h"

namespace ww::cuda {

// The artifact's entry in `image`, a cubin or PTX, allowed its shared memory and cluster size.
//
// Code is never unloaded, because a CUDA graph that launches it may outlive every object of ours.
// Loading the same code again costs nothing. Safe from any thread, and during a stream capture.
abi::Function load_function(abi::Context context, const Artifact& artifact,
                            const std::string& image);

}  // namespace ww::cuda
