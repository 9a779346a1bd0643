// Every binary float format narrower than a double, from f32 down to e2m1, by one pair of
// functions. A double holds any value of theirs exactly, so a conversion is `encode(to,
// decode(from, bits))` and rounds once.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace ww::sim {

enum class Rounding : uint8_t { nearest_even, nearest_away, toward_zero, down, up };

struct FloatFormat {
  enum class Specials : uint8_t { infinity_and_nan, nan_only, none };

  int exponent_bits = 0;
  int mantissa_bits = 0;
  Specials specials = Specials::infinity_and_nan;

  [[nodiscard]] constexpr int bits() const { return 1 + exponent_bits + mantissa_bits; }
  [[nodiscard]] constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] constexpr uint32_t sign() const { return 1U << (bits() - 1); }

  // The GPU's one NaN. A format that has none gives its largest value.
  [[nodiscard]] constexpr uint32_t nan() const { return sign() - 1; }

  [[nodiscard]] constexpr uint32_t largest() const {
    if (specials == Specials::infinity_and_nan) return nan() - (1U << mantissa_bits);
    return specials == Specials::nan_only ? nan() - 1 : nan();
  }

  bool operator==(const FloatFormat&) const = default;
};

inline constexpr FloatFormat kF32{8, 23};
inline constexpr FloatFormat kTf32{8, 10};  // kept in the high 19 bits of a word
inline constexpr FloatFormat kBf16{8, 7};
inline constexpr FloatFormat kF16{5, 10};
inline constexpr FloatFormat kE5m2{5, 2};
inline constexpr FloatFormat kE4m3{4, 3, FloatFormat::Specials::nan_only};
inline constexpr FloatFormat kE3m2{3, 2, FloatFormat::Specials::none};
inline constexpr FloatFormat kE2m3{2, 3, FloatFormat::Specials::none};
inline constexpr FloatFormat kE2m1{2, 1, FloatFormat::Specials::none};

constexpr int kTf32Padding = 13;

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Ignores the bits above the format's own.
constexpr double decode(FloatFormat format, uint32_t bits) {
  using Limits = std::numeric_limits<double>;
  const uint32_t code = bits & format.nan();
  const uint32_t one = 1U << format.mantissa_bits;
  const int exponent = static_cast<int>(code >> format.mantissa_bits);
  double magnitude = ((code & (one - 1)) + (exponent > 0 ? one : 0)) *
                     power_of_two(std::max(exponent, 1) - format.bias() - format.mantissa_bits);
  if (code > format.largest())
    magnitude = code == format.nan() || code > format.largest() + 1 ? Limits::quiet_NaN()
                                                                    : Limits::infinity();
  return (bits & format.sign()) != 0 ? -magnitude : magnitude;
}

// With `saturate`, or in a format without infinities, overflow gives the largest finite value.
[[gnu::always_inline]] inline uint32_t encode(FloatFormat format, double value,
                                              Rounding rounding = Rounding::nearest_even,
                                              bool saturate = false) {
  if (std::isnan(value)) return format.nan();
  const auto bits = std::bit_cast<uint64_t>(value);
  const bool negative = (bits >> 63) != 0;
  const int exponent = static_cast<int>((bits >> 52) & 0x7FF) - 1023;
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | (exponent > -1023 ? 1ULL << 52 : 0);

  const int above_subnormal = exponent - (1 - format.bias());
  const int dropped = std::min(52 - format.mantissa_bits - std::min(above_subnormal, 0), 62);
  const uint64_t unit = 1ULL << dropped;
  const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
  uint64_t nudge = outward ? unit - 1 : 0;
  if (rounding == Rounding::nearest_even) nudge = unit / 2 - 1 + ((significand >> dropped) & 1);
  if (rounding == Rounding::nearest_away) nudge = unit / 2;

  // The hidden bit, and any carry out of the mantissa, add themselves to the exponent field.
  uint64_t code = (static_cast<uint64_t>(std::max(above_subnormal, 0)) << format.mantissa_bits) +
                  ((significand + nudge) >> dropped);
  if (code > format.largest()) {
    const bool infinite = !saturate && format.specials == FloatFormat::Specials::infinity_and_nan &&
                          (nudge != 0 || std::isinf(value));
    code = format.largest() + (infinite ? 1 : 0);
  }
  return static_cast<uint32_t>(code) | (negative ? format.sign() : 0);
}

// The scale format e8m0: a bare exponent, with no sign and no zero.
constexpr double decode_e8m0(uint32_t bits) {
  const int exponent = static_cast<int>(bits & 0xFF);
  return exponent == 0xFF ? std::numeric_limits<double>::quiet_NaN() : power_of_two(exponent - 127);
}

inline uint32_t encode_e8m0(double value, Rounding rounding, bool saturate) {
  if (std::isnan(value)) return 0xFF;
  const double magnitude = std::clamp(std::abs(value), power_of_two(-127), power_of_two(128));
  int exponent = std::ilogb(magnitude);
  if (rounding == Rounding::up && magnitude > power_of_two(exponent)) ++exponent;
  return std::min(exponent + 127, saturate ? 0xFE : 0xFF);
}

// The same as decode(kF16, bits), without a branch, so that loops over it vectorise.
inline float widen_f16(uint16_t bits) {
  const uint32_t code = bits & 0x7FFFU;
  const uint32_t normal = (code << 13) + (code >= 0x7C00 ? 224U << 23 : 112U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(int32_t(code)) * 0x1p-24F);
  const uint32_t is_subnormal = code < 0x400 ? ~0U : 0U;
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                              ((bits & 0x8000U) << 16));
}

// The same as encode(Format, value, nearest_even, Saturate), likewise without a branch.
template <const FloatFormat& Format, bool Saturate = false>
[[gnu::always_inline]] inline uint32_t narrow(float value) {
  constexpr int kDropped = 23 - Format.mantissa_bits;
  constexpr int32_t kRebias = (127 - Format.bias()) << 23;
  // Adding this to a subnormal rounds it, and leaves its code in the sum's low bits.
  constexpr auto kAligner = static_cast<float>(power_of_two(1 - Format.bias() + kDropped));
  constexpr bool kOverflows =
      !Saturate && Format.specials == FloatFormat::Specials::infinity_and_nan;

  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = static_cast<int32_t>(bits & INT32_MAX);
  const uint32_t nudge = (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
  const uint32_t normal = (magnitude - kRebias + nudge) >> kDropped;
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::abs(value) + kAligner) - std::bit_cast<uint32_t>(kAligner);
  uint32_t code = magnitude < kRebias + (1 << 23) ? subnormal : normal;
  code = std::min(code, Format.largest() + (kOverflows ? 1 : 0));
  return magnitude > 0x7F80'0000 ? Format.nan() : code | bits >> 31 << (Format.bits() - 1);
}

inline float widen_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// What `.ftz` does to inputs and results.
inline float flush_subnormal(float value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0F, value) : value;
}

inline float canonical(float value) {
  // On the bits, since a compiler may take any NaN for any other.
  const auto bits = std::bit_cast<int32_t>(value);
  return std::bit_cast<float>((bits & INT32_MAX) > 0x7F80'0000 ? INT32_MAX : bits);
}

// What `.sat` does: NaN and negative zero become zero.
template <class T>
T clamp_to_unit(T value) {
  return value > 0 ? std::min(value, T{1}) : T{0};
}

}  // namespace ww::sim
