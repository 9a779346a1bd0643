// Formulas written as expressions.
#pragma once

#include <initializer_list>

#include "runtime/artifact/formula.h"

namespace ww::test {

using Op = Formula::Op;

inline Formula number(int64_t value) { return Formula::constant(value); }

inline Formula of(Op op, std::initializer_list<Formula> operands) {
  Formula result;
  for (const Formula& operand : operands) {
    result.steps.insert(result.steps.end(), operand.steps.begin(), operand.steps.end());
  }
  result.steps.push_back({op});
  return result;
}

}  // namespace ww::test
