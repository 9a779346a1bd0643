// What the passes before use_tensor_memory need to know of it.
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

// The columns that a float32 result of `shape` takes, for all the groups of `scope` together.
int64_t tensor_columns(const Shape& shape, Scope scope, const Kernel& kernel);

// Why the compiler cannot allocate this many columns for the kernel, if it cannot.
std::optional<Warning> tensor_memory_obstacle(const Kernel& kernel, int64_t columns);

// One in which tcgen05.ld and tcgen05.st reach `region`, with its unit dimensions.
Spread spread_for_tensor_memory(const Region& region, int threads, const Analyzer& known);

}  // namespace ww::compiler
