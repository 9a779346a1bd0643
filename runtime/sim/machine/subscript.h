#pragma once

#include <optional>
#include <string>

#include "runtime/artifact/artifact.h"

namespace ww::sim {

// The indices of the element at `place`, such as "[1, 0, 8]", less the last `dropped` of them.
// Nothing if no element lies there.
std::optional<std::string> subscript(const Arrangement& arrangement, int64_t place,
                                     size_t dropped = 0);

}  // namespace ww::sim
