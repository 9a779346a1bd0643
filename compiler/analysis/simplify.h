// Simplifies integer arithmetic with what the Analyzer knows.
//
// Every rewrite is exact under wrapping arithmetic: terms are collected freely, and a division is
// only taken apart where ranges show that nothing overflowed. With 0 <= lane < 32,
//
//   (warp * 32 + lane) // 32       =>  warp
//   (x // 8) * 8 + x % 8           =>  x
//   (lane * 8 + 3) % 64            =>  lane % 8 * 8 + 3
//
// Floats are left as they are written.
#pragma once

#include "compiler/analysis/analyzer.h"

namespace ww::compiler {

Expr simplify(const Expr& expr, const Analyzer& known = {});

// The value of `expr`, if it is the same on every run. This looks through Lets.
std::optional<int64_t> constant_value(const Expr& expr, const Analyzer& known);

// `sum` as `step * quotient + rest + constant`, with 0 <= constant < step.
struct Split {
  Expr quotient;
  Expr rest;
  int64_t constant = 0;
};
Split split(const Expr& sum, int64_t step, const Analyzer& known);

// `multiple / step`, for an offset that is known to be a multiple, and in bounds and so unwrapped.
Expr exact_quotient(const Expr& multiple, int64_t step, const Analyzer& known);

}  // namespace ww::compiler
