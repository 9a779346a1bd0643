#pragma once

#include <string>
#include <vector>

#include "runtime/artifact/artifact.h"

namespace ww::sim {

// The indices of the element at `place`, such as "[1, 0, 8]", less the last `dropped` of them.
// There may be no such element; where a layout overlaps itself there are more, of which this gives
// two.
std::vector<std::string> subscripts(const Arrangement& arrangement, int64_t place,
                                    size_t dropped = 0);

}  // namespace ww::sim
