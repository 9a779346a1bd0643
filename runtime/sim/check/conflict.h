#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/sim/check/shadow.h"

namespace ww::sim {

inline constexpr const char* kFreeTensorMemoryLast =
    "free it last: let each role wait for its MMAs, loads and stores, then synchronise the CTA (or "
    "a pair's cluster), and only then call tcgen05.dealloc";

inline constexpr const char* kWriteItFirst =
    "write it first; if another thread or a copy is meant to, wait for that, on a barrier that "
    "nothing else can complete";

// A line's names for an address: one, or two where a layout overlaps itself.
using NamesAt = std::function<std::vector<std::string>(Site)>;

// Words a conflict that `later` ran into.
Report explain(const Conflict& conflict, const Access& later, const NamesAt& names_at);

}  // namespace ww::sim
