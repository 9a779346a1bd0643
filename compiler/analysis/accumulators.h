// Which wgmmas need nothing of what their registers held.
#pragma once

#include <unordered_set>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// Those that do not accumulate, into an array that only they and their neighbours write so. Reading
// its old contents would carry them round every enclosing loop.
//
// Where wgmmas elsewhere write the array too, that read is what gives them all the same registers
// in the PTX. ptxas would otherwise find room for two accumulators, and spill.
std::unordered_set<const Call*> fresh_starts(const Block& body);

}  // namespace ww::compiler
