#include <algorithm>

#include "compiler/ir/ops.h"

namespace ww::compiler {

Wide floor_div(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

int64_t wrap(Type type, int64_t value) {
  if (type.dtype == DType::boolean) return value & 1;
  const int spare = 64 - bits_of(type.dtype);
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return is_signed(type.dtype) ? static_cast<int64_t>(high) >> spare
                               : static_cast<int64_t>(high >> spare);
}

std::optional<int64_t> evaluate(Op op, Type type, int64_t a, int64_t b) {
  const auto exact = [&](int64_t value) {
    return is_signed(type.dtype) ? Wide{value} : Wide{static_cast<uint64_t>(value)};
  };
  const auto wrapped = [&](auto value) { return wrap(type, static_cast<int64_t>(value)); };
  const Wide x = exact(a);
  const Wide y = exact(b);
  const int count = y < 0 || y > 64 ? 64 : static_cast<int>(y);
  if (is_division(op) && y == 0) return std::nullopt;
  switch (op) {
    case Op::add: return wrapped(x + y);
    case Op::subtract: return wrapped(x - y);
    case Op::multiply: return wrapped(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    case Op::floor_div: return wrapped(floor_div(x, y));
    case Op::floor_mod: return wrapped(x - floor_div(x, y) * y);
    case Op::trunc_div: return wrapped(x / y);
    case Op::trunc_mod: return wrapped(x % y);
    case Op::ceil_div: return wrapped(-floor_div(-x, y));
    case Op::min: return wrapped(std::min(x, y));
    case Op::max: return wrapped(std::max(x, y));
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return count == 64 ? 0 : wrapped(static_cast<uint64_t>(a) << count);
    case Op::shift_right: return wrapped(x >> count);
    case Op::equal: return x == y;
    case Op::not_equal: return x != y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    case Op::bit_not: return wrapped(~a);
    case Op::negate: return wrapped(-x);
    case Op::abs: return wrapped(x < 0 ? -x : x);
    default: throw internal_error("'{}' is not an integer operation", syntax_of(op).spelling);
  }
}

}  // namespace ww::compiler
