// Which GPUs run which targets.
#pragma once

#include <string_view>

namespace ww::cuda {

// Whether PTX for the target runs on a GPU of this compute capability: "sm_90a" needs that very
// chip, "sm_100f" its family, and plain "sm_80" that or any later. Throws std::invalid_argument if
// it is no target's name.
bool runs(int major, int minor, std::string_view target);

// Unlike PTX, machine code never carries over to a later generation.
bool runs_cubin(int major, int minor, std::string_view target);

}  // namespace ww::cuda
