// Prints the IR, at any stage, as DSL source.
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

std::string to_source(const Kernel& kernel);

// Bytes that are the same for two kernels only if they compile alike: the source, and every
// location.
std::string fingerprint(const Kernel& kernel);

// These two are for messages: names are the author's, even where two are alike.
std::string to_source(const Expr& expr);
std::string to_source(const Region& region);

}  // namespace ww::compiler
