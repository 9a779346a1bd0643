// The types in which tile operations compute, and the values that they refuse to lose.
#pragma once

#include "compiler/ir/expr.h"

namespace ww::compiler {

// A type that holds the values of both, where there is one, and otherwise the wider or the float.
DType promoted(DType a, DType b);

// Whether `value` is a constant whose bits are all zero.
bool is_zero(const Expr& value);

// `value` as a `dtype` for the buffer `name`. Throws CompileError if that could drop a fraction, or
// if it is a constant that does not fit.
Expr converted_whole(const Expr& value, DType dtype, std::string_view name);

// Throws CompileError if the floats of `source` would go into `result`, which holds no fractions.
void check_keeps_fractions(const Buffer& result, const Buffer& source);

}  // namespace ww::compiler
