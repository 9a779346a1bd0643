#pragma once

#include <cfenv>

#include "runtime/sim/numeric/float_format.h"

namespace ww::sim {

// Keeps the host's FPU in another rounding mode while it lives.
class HostRounding {
 public:
  explicit HostRounding(Rounding rounding) {
    std::fesetround(rounding == Rounding::toward_zero ? FE_TOWARDZERO
                    : rounding == Rounding::down      ? FE_DOWNWARD
                                                      : FE_UPWARD);
  }
  HostRounding(const HostRounding&) = delete;
  HostRounding& operator=(const HostRounding&) = delete;
  ~HostRounding() { std::fesetround(FE_TONEAREST); }
};

// Evaluates `operation(inputs...)` in that mode. The volatile copies keep the compiler from moving
// the arithmetic across the changes of mode.
template <class Operation, class... T>
auto with_rounding(Rounding rounding, Operation operation, T... inputs) {
  if (rounding == Rounding::nearest_even) return operation(inputs...);
  const auto pinned = [](auto value) {
    const volatile auto copy = value;
    return copy;
  };
  const HostRounding mode(rounding);
  return pinned(operation(pinned(inputs)...));
}

}  // namespace ww::sim
