#include "runtime/artifact/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace ww {
namespace {

template <typename Integer>
std::optional<uint64_t> encode_integer(Integer value, DType dtype) {
  const int bits = dtype == DType::boolean ? 1 : bits_of(dtype);
  const uint64_t mask = ~uint64_t{0} >> (64 - bits);
  const uint64_t most = is_signed(dtype) ? mask >> 1 : mask;
  const int64_t least = is_signed(dtype) ? -static_cast<int64_t>(most) - 1 : 0;
  if (std::cmp_less(value, least) || std::cmp_greater(value, most)) return std::nullopt;
  return static_cast<uint64_t>(value) & mask;
}

// The last three are bit patterns without the sign.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  uint64_t largest;
  std::optional<uint64_t> infinity;
  std::optional<uint64_t> nan;
};

std::optional<uint64_t> encode_in(const FloatFormat& format, double value) {
  if (std::isnan(value)) return format.nan;
  const uint64_t sign = uint64_t{std::signbit(value)}
                        << (format.exponent_bits + format.fraction_bits);
  if (std::isinf(value)) {
    return format.infinity ? std::optional(sign | *format.infinity) : std::nullopt;
  }
  if (value == 0) return sign;

  const int least_exponent = 2 - (1 << (format.exponent_bits - 1));
  const int exponent = std::max(std::ilogb(value), least_exponent);
  const double significand = std::ldexp(std::abs(value), format.fraction_bits - exponent);
  // The significand's leading one, and any carry from rounding, add into the exponent field.
  const uint64_t bits = (static_cast<uint64_t>(exponent - least_exponent) << format.fraction_bits) +
                        static_cast<uint64_t>(std::nearbyint(significand));
  return bits <= format.largest ? std::optional(sign | bits) : std::nullopt;
}

std::optional<uint64_t> encode_power_of_two(double value) {
  constexpr int kBias = 127;
  if (std::isnan(value)) return 0xff;
  int next = 0;
  if (std::frexp(value, &next) != 0.5 || std::abs(next - 1) > kBias) return std::nullopt;
  return next - 1 + kBias;
}

std::optional<uint64_t> encode_float(double value, DType dtype) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<uint64_t>(value);
    case DType::float32: return encode_in({8, 23, 0x7f7fffff, 0x7f800000, 0x7fc00000}, value);
    case DType::bfloat16: return encode_in({8, 7, 0x7f7f, 0x7f80, 0x7fc0}, value);
    case DType::float16: return encode_in({5, 10, 0x7bff, 0x7c00, 0x7e00}, value);
    case DType::float8_e5m2: return encode_in({5, 2, 0x7b, 0x7c, 0x7e}, value);
    case DType::float8_e4m3fn: return encode_in({4, 3, 0x7e, std::nullopt, 0x7f}, value);
    case DType::float4_e2m1fn: return encode_in({2, 1, 0x7, std::nullopt, std::nullopt}, value);
    case DType::float8_e8m0fnu: return encode_power_of_two(value);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<uint64_t> encode_scalar(Scalar value, DType dtype) {
  if (is_float(dtype)) {
    return encode_float(std::visit([](auto x) { return static_cast<double>(x); }, value), dtype);
  }
  if (const auto* integer = std::get_if<int64_t>(&value)) return encode_integer(*integer, dtype);
  if (const auto* integer = std::get_if<uint64_t>(&value)) return encode_integer(*integer, dtype);
  return std::nullopt;
}

}  // namespace ww
