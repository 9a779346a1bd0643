#pragma once

#include <string_view>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// The simulator's own: the CTA's rank, placed as it is in a shared address. No PTX can spell it.
constexpr std::string_view kSharedOrigin = "shared origin";
// Another, which starts as 0 and which calls move.
constexpr std::string_view kFrameBase = "frame base";

// Where cooperative groups keep their scratch space, in the reserved start of shared memory.
constexpr std::string_view kScratchRegister = "%reserved_smem_offset_1";
constexpr Region kScratch{"the scratch space of cooperative groups", 64, 288};

// How to work out a register such as %tid.x, which is fixed for a thread's life. Null if there is
// none of that name.
decltype(SpecialRegister::value) special_register(std::string_view name);

}  // namespace ww::sim
