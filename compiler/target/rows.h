// The instruction table's four chapters.
#pragma once

#include "compiler/target/instruction.h"

namespace ww::compiler {

using Rows = std::vector<Instruction>;

Rows thread_rows();
Rows barrier_rows();
Rows copy_rows();
Rows tensor_core_rows();

}  // namespace ww::compiler
