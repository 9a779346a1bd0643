// What is known of an integer, and how each operation carries that forward.
#pragma once

#include "compiler/ir/ops.h"

namespace ww::compiler {

struct Facts {
  Wide least = 0;
  Wide most = 0;
  uint64_t ones = ~uint64_t{0};  // the bits that may be set, with the sign extended
  uint64_t multiple = 1;         // divides the value; 0 says that the value is zero

  static Facts any(Type type);
  static Facts exactly(Type type, int64_t value);
  static Facts between(Wide least, Wide most);

  bool is_constant() const { return least == most; }
  bool is_nonnegative() const { return least >= 0; }
  bool is_multiple_of(int64_t factor) const { return multiple % factor == 0; }
  bool fits(Type type) const;

  // Of a value that has both sets of facts, or either.
  Facts both(const Facts& other) const;
  Facts either(const Facts& other) const;
};

// The facts of `a op b`, or of `op a`, where the operands have `type`.
Facts apply(Op op, Type type, const Facts& a, const Facts& b);

// The facts of a value after it has been wrapped to `type`.
Facts wrapped(Type type, const Facts& facts);

}  // namespace ww::compiler
