// Compares run-time values whose ranges alone say nothing. In a grid of n // 128 CTAs,
//
//   cta < n // 128   and   n // 128 * 128 <= n,   so   cta * 128 + 128 <= n
#pragma once

#include "compiler/analysis/analyzer.h"

namespace ww::compiler {

// Whether a + gap <= b on every run, where that addition does not wrap.
bool is_at_most(const Expr& a, int64_t gap, const Expr& b, const Analyzer& known);

}  // namespace ww::compiler
