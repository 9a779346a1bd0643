#pragma once

#include <cfenv>

#include "runtime/sim/numeric/float_format.h"

namespace ww::sim {

// Evaluates `operation(inputs...)` with the host's FPU in another rounding mode. The volatile
// copies keep the compiler from moving the arithmetic across the changes of mode.
template <class Operation, class... T>
auto with_rounding(Rounding rounding, Operation operation, T... inputs) {
  if (rounding == Rounding::nearest_even) return operation(inputs...);
  const auto pinned = [](auto value) {
    const volatile auto copy = value;
    return copy;
  };
  std::fesetround(rounding == Rounding::toward_zero ? FE_TOWARDZERO
                  : rounding == Rounding::down      ? FE_DOWNWARD
                                                    : FE_UPWARD);
  const auto result = pinned(operation(pinned(inputs)...));
  std::fesetround(FE_TONEAREST);
  return result;
}

}  // namespace ww::sim
