#pragma once

#include "runtime/sim/ptx/lexer.h"
#include "runtime/sim/ptx/syntax.h"

namespace ww::sim::ptx {

// Each throws PtxError.
Term read_literal(Lexer& in, std::string_view description);
// A literal, or C's integer arithmetic on literals, worked out.
Term read_constant(Lexer& in);

}  // namespace ww::sim::ptx
