// The instruction table's chapters.
#pragma once

#include "compiler/target/instruction.h"

namespace ww::compiler {

using Rows = std::vector<Instruction>;

Rows thread_rows();
Rows atomic_rows();
Rows barrier_rows();
Rows copy_rows();
Rows tensor_core_rows();

}  // namespace ww::compiler
