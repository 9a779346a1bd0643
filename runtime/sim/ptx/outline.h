// What a launch needs to know of PTX, which may hold much that the simulator cannot run.
#pragma once

#include "runtime/sim/ptx/syntax.h"

namespace ww::sim::ptx {

// The target and the kernels' headings, without their bodies. Throws PtxError.
Module read_outline(std::string_view text);

// Whether a TMA store or reduction may go through the tensor map in each of `kernel`'s parameters.
std::vector<bool> stored_maps(std::string_view text, const Kernel& kernel);

// Whether `kernel` looks for the workspace that only a cooperative launch has, as grid.sync() does.
bool syncs_grid(std::string_view text, const Kernel& kernel);

}  // namespace ww::sim::ptx
