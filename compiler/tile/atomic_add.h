// Adds a run of elements to memory, each atomically, in as few instructions as the target allows.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// `run` has the bits of one or more `dtype`s, and `pointer` is aligned to its size. Throws
// CompileError if there is no atomic sum of `dtype`.
void add_atomically(Builder& code, const Expr& pointer, const Expr& run, DType dtype,
                    const Target& target);

}  // namespace ww::compiler
