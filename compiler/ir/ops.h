// Makes expressions. Each function checks its operands, brings them to a common type and folds
// constants; a mismatch throws CompileError.
#pragma once

#include "compiler/ir/expr.h"

namespace ww::compiler {

// How an operation is written in the DSL: an operator, or a function of `T`.
struct OpSyntax {
  std::string_view spelling;
  int precedence = 0;  // Python's; 0 for a function
  int arity = 2;
};
const OpSyntax& syntax_of(Op op);
// The operation written as `spelling` with `arity` operands.
std::optional<Op> find_op(std::string_view spelling, int arity);

// Wraps `value` to an integer type, or converts it to a float type.
Expr constant(Type type, int64_t value);
Expr float_constant(Type type, double value);
Expr boolean(bool value);
// An int32, or an int64 if it needs one.
Expr integer(int64_t value);
Exprs integers(const Shape& values);

// A literal of the source that meets a value of type `other`. It takes that type where it is of the
// same kind, and must then fit it.
Expr literal_beside(Type other, int64_t value);
Expr literal_beside(Type other, double value);

Expr variable(std::string name, Type type);
Expr special(Special which);

Expr apply(Op op, Exprs operands);
// `expr` with other children.
Expr rebuilt(const Expr& expr, Exprs children);

Expr cast(Type type, const Expr& value);
Expr reinterpret(Type type, const Expr& value);
// A boolean, true where the number `value` is not zero.
Expr truth(const Expr& value);
Expr vector_of(Exprs lanes);
Expr extract(const Expr& vector, int lane);

Expr load(const Buffer& buffer, Exprs indices, std::optional<Type> type = {},
          Location location = {});
Expr address(const Buffer& buffer, Exprs indices = {});
// Checks that `indices` name an element of `buffer` which an access of `type` can start at.
void check_access(const Buffer& buffer, const Exprs& indices, Type type);

inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::select, {condition, a, b});
}

// Arithmetic for C++ callers, with Python's meaning. An integer takes the other operand's type.
#define WW_EXPR_OPERATOR(symbol, op)                                                          \
  inline Expr operator symbol(const Expr& a, const Expr& b) { return apply(Op::op, {a, b}); } \
  inline Expr operator symbol(const Expr& a, int64_t b) {                                     \
    return apply(Op::op, {a, literal_beside(a.type(), b)});                                   \
  }
WW_EXPR_OPERATOR(+, add)
WW_EXPR_OPERATOR(-, subtract)
WW_EXPR_OPERATOR(*, multiply)
WW_EXPR_OPERATOR(/, floor_div)
WW_EXPR_OPERATOR(%, floor_mod)
WW_EXPR_OPERATOR(&, bit_and)
WW_EXPR_OPERATOR(|, bit_or)
WW_EXPR_OPERATOR(^, bit_xor)
WW_EXPR_OPERATOR(<<, shift_left)
WW_EXPR_OPERATOR(>>, shift_right)
WW_EXPR_OPERATOR(<, less)
#undef WW_EXPR_OPERATOR

// Holds every value of every integer type, with room to spare.
using Wide = __int128;
Wide floor_div(Wide a, Wide b);

// The value of an integer or boolean operation whose operands have `type`, or nothing for a
// division by zero. This is the definition that the simplifier and the code generator answer to.
std::optional<int64_t> evaluate(Op op, Type type, int64_t a, int64_t b = 0);
int64_t wrap(Type type, int64_t value);

}  // namespace ww::compiler
