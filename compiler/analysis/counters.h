// The ranges of variables that only ever go round a few values, as a ring's stage does.
#pragma once

#include <unordered_map>

#include "compiler/analysis/facts.h"
#include "compiler/ir/stmt.h"

namespace ww::compiler {

// What holds of each such variable once it has been written, if only stores write it.
std::unordered_map<Buffer, Facts> find_counters(const Block& body);

}  // namespace ww::compiler
