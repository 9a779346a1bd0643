// What TMA asks of a tensor map: of its recipe, and then of each call's tensor.
#pragma once

#include <string>

#include "runtime/artifact/sizes.h"

namespace ww {

// Why no call could make a map of it, as words that follow "the tensor map"; empty if one could.
// Its formulas are counted, and not read.
std::string problem_with(const TensorMapRecipe& recipe);

// Throws ArgumentError.
TensorMap make_tensor_map(const Artifact& artifact, const TensorMapRecipe& recipe,
                          const TensorArgument& tensor, const Sizes& sizes);

}  // namespace ww
