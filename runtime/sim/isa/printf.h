#pragma once

#include <string>

#include "runtime/sim/machine/warp.h"

namespace ww::sim {

// The addresses are generic.
std::string read_string(Warp& warp, int lane, uint64_t address);
std::string device_printf(Warp& warp, int lane, uint64_t format, uint64_t arguments);

}  // namespace ww::sim
