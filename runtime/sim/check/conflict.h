#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/sim/check/shadow.h"

namespace ww::sim {

inline constexpr const char* kFreeTensorMemoryLast =
    "free it last: let each role wait for its MMAs, loads and stores, then synchronise the CTA (or "
    "a pair's cluster), and only then call tcgen05.dealloc";

// A line's names for an address: one, or two where a layout overlaps itself.
using NamesAt = std::function<std::vector<std::string>(Site)>;

// Words a read of `place`, which nothing has written, or only `storer` with an undefined value.
Report explain_unwritten(const std::string& place, Mention reader,
                         const std::optional<Witness>& storer);

// Words a conflict that `later` ran into.
Report explain(const Conflict& conflict, const Access& later, const NamesAt& names_at);

}  // namespace ww::sim
