#pragma once

#include <string>
#include <vector>

#include "runtime/sim/check/shadow.h"

namespace ww::sim {

inline constexpr const char* kFreeTensorMemoryLast =
    "free it last: let each role wait for its MMAs, loads and stores, then synchronise the CTA (or "
    "a pair's cluster), and only then call tcgen05.dealloc";

// Words a conflict that `later` ran into. `names` are the author's for its address: one, or two
// where a layout overlaps itself.
Report explain(const Conflict& conflict, const Access& later,
               const std::vector<std::string>& names);

}  // namespace ww::sim
