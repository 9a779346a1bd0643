#pragma once

#include <string>

#include "runtime/sim/check/shadow.h"

namespace ww::sim {

// Words a conflict that `later` ran into. `place` is the author's name for its address.
Report explain(const Conflict& conflict, const Access& later, const std::string& place);

}  // namespace ww::sim
