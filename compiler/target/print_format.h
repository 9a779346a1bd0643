// The format of T.cuda.printf, checked against its values.
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// What vprintf is given. Every value is 64 bits wide, and the format says so, whatever length
// modifiers the author wrote; so no format can make it read past the values.
struct PrintFormat {
  std::string text;
  Exprs values;
};

// Throws CompileError.
PrintFormat print_format(const Call& call);

}  // namespace ww::compiler
