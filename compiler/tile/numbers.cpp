#include "compiler/tile/numbers.h"

#include <cmath>

#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"

namespace ww::compiler {

DType promoted(DType a, DType b) {
  const auto rank = [](DType d) {
    return std::tuple(is_float(d), d != DType::boolean, bits_of(d));
  };
  if (rank(a) < rank(b)) std::swap(a, b);
  if (a == b) return a;
  if (is_float(a)) return rank(a) == rank(b) ? DType::float32 : a;
  if (b == DType::boolean || is_signed(a) == is_signed(b)) return a;
  if (is_signed(a) && bits_of(a) > bits_of(b)) return a;
  return bits_of(a) < 32 ? DType::int32 : DType::int64;
}

bool is_zero(const Expr& value) {
  const auto* real = value.as<FloatConstant>();
  return real != nullptr ? real->value == 0 && !std::signbit(real->value) : value.constant() == 0;
}

Expr converted_whole(const Expr& value, DType dtype, std::string_view name) {
  if (is_float(dtype)) return cast(Type(dtype).is_storage_only() ? DType::float32 : dtype, value);
  if (value.type().is_float()) {
    const auto* known = value.as<FloatConstant>();
    if (known == nullptr || std::trunc(known->value) != known->value ||
        std::abs(known->value) >= 0x1p63) {
      throw error("{} holds {}, so it would lose the fraction of {}", name, name_of(dtype),
                  to_source(value))
          .with_fix(
              "convert the number with T.{}(...), or compute in a float tile and Tx.cast that",
              name_of(dtype));
    }
    return cast(dtype, literal_beside(dtype, static_cast<int64_t>(known->value)));
  }
  const bool is_literal = value.constant() && value.type() != kUInt64;
  return cast(dtype, is_literal ? literal_beside(dtype, *value.constant()) : value);
}

void check_keeps_fractions(const Buffer& result, const Buffer& source) {
  if (is_float(result->element.dtype) || !is_float(source->element.dtype)) return;
  throw error("{} holds {}, so it would lose the fractions of {}, which holds {}", result->name,
              to_string(result->element), source->name, to_string(source->element))
      .with_fix("compute in a float tile, and convert that with Tx.cast");
}

}  // namespace ww::compiler
