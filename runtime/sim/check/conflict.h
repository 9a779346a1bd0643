#pragma once

#include <string>

#include "runtime/sim/check/shadow.h"

namespace ww::sim {

inline constexpr const char* kFreeTensorMemoryLast =
    "free it last: let each role wait for its MMAs, loads and stores, then synchronise the CTA (or "
    "a pair's cluster), and only then call tcgen05.dealloc";

// Words a conflict that `later` ran into. `place` is the author's name for its address.
Report explain(const Conflict& conflict, const Access& later, const std::string& place);

}  // namespace ww::sim
