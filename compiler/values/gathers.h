// Gathers and scatters: shared loops in which each round copies one element of a tensor.
//
// Where the last index goes along a row of the tensor, a thread copies its run of them at once:
//
//   Tx.copy(element, X[rows[i], j])   =>   if j % 8 == 0:
//   x[i, j] = element                          Tx.copy(run, X[rows[i], j : j + 8])
//                                          x[i, j] = run[j % 8]
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

// The spread that suits the tensor, if `loop` copies along its rows.
std::optional<Spread> spread_for_gather(const EachLoop& loop, int threads);

// The loop's body for threads that have this spread, where `own` is the last index within a
// thread's own part. What it needs first goes into `code`.
Block gathered_in_runs(const EachLoop& loop, const Spread& spread, const Expr& own, Builder& code);

}  // namespace ww::compiler
