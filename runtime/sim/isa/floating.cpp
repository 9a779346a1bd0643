// Floating-point arithmetic.
//
// An operation is written once, for any C++ float type. f32 and f32x2 run it on the host's vectors.
// Every other form (f64, half precision, mixed or saturated) goes through `elementwise`. The
// approximate instructions give the correctly rounded result or nearly, which lies within the
// manual's bounds but is not the GPU's to the bit.
#include <cmath>
#include <numbers>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"
#include "runtime/sim/numeric/host_rounding.h"

namespace ww::sim {
namespace {

struct Form {
  Rounding rounding;
  bool flushes, saturates, relu;
  Type type;
  std::optional<int> half_inputs;  // f16 or bf16, for all inputs but the last of a mixed form

  explicit Form(Decoder& d)
      : rounding(d.rounding().value_or(Rounding::nearest_even)),
        flushes(d.accept("ftz")),
        saturates(d.accept("sat")),
        relu(d.accept("relu")),
        type(d.type()),
        half_inputs(type.name == "f32" ? d.accept_one_of({"f16", "bf16"}) : std::nullopt) {
    d.accept_one_of({"approx", "full"});
    if (!type.is_float() || type.element_bits() < 16 || type.name == "tf32")
      d.fail_unmodelled(type);
  }

  template <class T>
  [[nodiscard]] T limit(T value) const {
    if (relu && value <= 0) return 0;
    return saturates ? clamp_to_unit(value) : value;
  }

  [[nodiscard]] uint32_t flush(uint32_t bits) const {
    const bool subnormal = (bits & type.format.nan()) >> type.format.mantissa_bits == 0;
    return flushes && subnormal ? bits & type.format.sign() : bits;
  }
};

// One element of the result, from the bits of one element of each input.
template <class Operation, class... Bits>
uint64_t evaluate(const Form& form, Operation operation, Bits... bits) {
  if (form.type.element_bits() == 64)
    return std::bit_cast<uint64_t>(
        form.limit(with_rounding(form.rounding, operation, std::bit_cast<double>(bits)...)));
  const auto narrow = [&](uint64_t x) { return form.flush(static_cast<uint32_t>(x)); };
  if (form.type.element_bits() == 32) {
    const float value =
        with_rounding(form.rounding, operation, std::bit_cast<float>(narrow(bits))...);
    return form.flush(std::bit_cast<uint32_t>(canonical(form.limit(value))));
  }
  const FloatFormat format = form.type.format;
  return form.flush(encode(format, form.limit(operation(decode(format, narrow(bits))...))));
}

template <class Operation, size_t... I>
Action elementwise(Decoder& d, const Form& form, Operation operation, std::index_sequence<I...>) {
  d.set_flow(Flow::arithmetic);
  const Operand result = d.result(form.type);
  const auto is_half = [form](size_t i) { return form.half_inputs && i + 1 < sizeof...(I); };
  const std::array<Operand, sizeof...(I)> sources{d.source(is_half(I) ? kB16 : form.type)...};
  return [=](Warp& warp, Lanes lanes) {
    const int width = form.type.element_bits();
    for (int lane : Each(lanes)) {
      const auto input = [&](size_t i) -> uint64_t {
        const uint64_t bits = warp.registers.get(sources[i], lane);
        if (!is_half(i)) return bits;
        return std::bit_cast<uint32_t>(form.half_inputs == 0 ? widen_f16(bits) : widen_bf16(bits));
      };
      uint64_t packed = 0;
      for (int shift = 0; shift < form.type.bits; shift += width)
        packed |= evaluate(form, operation, low_bits(input(I) >> shift, width)...) << shift;
      warp.registers.set(result, lane, packed);
    }
  };
}

template <size_t, class T>
using Repeat = T;

// The host rounds as the instruction does, for as long as `action` runs.
Action rounding_as(Rounding rounding, Action action) {
  if (rounding == Rounding::nearest_even) return action;
  return [rounding, action = std::move(action)](Warp& warp, Lanes lanes) {
    const HostRounding mode(rounding);
    action(warp, lanes);
  };
}

template <class Operation, size_t... I>
Action arithmetic(Decoder& d, const Form& form, Operation operation,
                  std::index_sequence<I...> indices) {
  if (form.type.element_bits() != 32 || form.saturates || form.relu || form.half_inputs)
    return elementwise(d, form, operation, indices);

  const int32_t least =
      form.flushes ? std::bit_cast<int32_t>(std::numeric_limits<float>::min()) : 0;
  const auto one = [=](Repeat<I, uint32_t>... x) __attribute__((always_inline)) {
    const auto flush = [least](uint32_t bits) {
      return static_cast<int32_t>(bits & INT32_MAX) < least ? bits & kF32.sign() : bits;
    };
    return flush(std::bit_cast<uint32_t>(canonical(operation(std::bit_cast<float>(flush(x))...))));
  };
  if (form.type.elements == 1)
    return rounding_as(form.rounding,
                       lanewise(d, [=](Repeat<I, float>... x) __attribute__((always_inline)) {
                         return std::bit_cast<float>(one(std::bit_cast<uint32_t>(x)...));
                       }));

  d.set_flow(Flow::arithmetic);
  const Operand result = d.result(form.type);
  const std::array<Operand, sizeof...(I)> sources{(static_cast<void>(I), d.source(form.type))...};
  return rounding_as(form.rounding, vectorized([=](Warp& warp, Lanes lanes) {
                       using Halves = std::array<uint32_t, size_t{2} * kWarpSize>;
                       const std::array<Halves, sizeof...(I)> inputs{
                           std::bit_cast<Halves>(warp.registers.read<uint64_t>(sources[I]))...};
                       Halves outputs;
                       for (size_t i = 0; i < outputs.size(); ++i)
                         outputs[i] = one(inputs[I][i]...);
                       warp.registers.write(result, std::bit_cast<PerLane<uint64_t>>(outputs),
                                            lanes);
                     }));
}

template <size_t Inputs, class Operation>
Action arithmetic(Decoder& d, Operation operation) {
  return arithmetic(d, Form(d), operation, std::make_index_sequence<Inputs>{});
}

// For half precision, a * b + c in double is rounded to odd, so that rounding it again is exact.
double fma_to_odd(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * HUGE_VAL);
}

Action multiply_add(Decoder& d) {
  const Form form(d);
  constexpr auto kThree = std::make_index_sequence<3>{};
  if (form.type.element_bits() == 16)
    return elementwise(
        d, form, []<class T>(T a, T b, T c) { return static_cast<T>(fma_to_odd(a, b, c)); },
        kThree);
  return arithmetic(d, form, [](auto a, auto b, auto c) { return std::fma(a, b, c); }, kThree);
}

// A series in double, which unlike the host's exp2 vectorises. It is within 2^-35 before rounding.
template <class T>
[[gnu::always_inline]] inline T two_to_the(T exponent) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  constexpr auto kTerms = [] {
    std::array<double, 10> terms{1};
    for (size_t i = 1; i < terms.size(); ++i)
      terms[i] = terms[i - 1] * std::numbers::ln2 / static_cast<double>(i);
    return terms;
  }();
  const double x = std::clamp<T>(exponent, -200, 200);
  const double rounded = x + kRounder;
  const double fraction = x - (rounded - kRounder);
  double sum = kTerms.back();
#pragma GCC unroll 9
  for (size_t i = 2; i <= kTerms.size(); ++i) sum = sum * fraction + kTerms[kTerms.size() - i];
  return static_cast<T>(sum *
                        std::bit_cast<double>((std::bit_cast<uint64_t>(rounded) + 1023) << 52));
}

template <bool Maximum>
Action extremum(Decoder& d) {
  // Each condition is a mask of all ones or none, and each choice is on bits, so that it
  // vectorises.
  const int keeps_nan = d.accept("NaN") ? -1 : 0;
  const int xors_signs = d.accept("xorsign") ? -1 : 0;
  const int keeps_signs = d.accept("abs") ? 0 : -1;
  const auto pick = [=]<class T>(T x, T y) __attribute__((always_inline)) {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
    constexpr auto kInfinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
    const auto either = [](Bits mask, Bits yes, Bits no) { return (yes & mask) | (no & ~mask); };
    const auto is_nan = [](Bits bits) { return -Bits{(bits & kMagnitude) > kInfinity}; };
    const auto rank = [](Bits bits) { return bits ^ (-Bits{bits < 0} & kMagnitude); };
    const Bits a = std::bit_cast<Bits>(x) & (kMagnitude | keeps_signs);
    const Bits b = std::bit_cast<Bits>(y) & (kMagnitude | keeps_signs);
    Bits takes_b = -Bits{Maximum ? rank(a) < rank(b) : rank(b) < rank(a)};
    takes_b = either(is_nan(a), ~keeps_nan, either(is_nan(b), keeps_nan, takes_b));
    const Bits sign = (std::bit_cast<Bits>(x) ^ std::bit_cast<Bits>(y)) & ~kMagnitude & xors_signs;
    return std::bit_cast<T>(either(takes_b, b, a) ^ sign);
  };
  if (d.operands_left() == 4)
    return arithmetic<3>(d, [=](auto a, auto b, auto c)
                                __attribute__((always_inline)) { return pick(pick(a, b), c); });
  return arithmetic<2>(d, pick);
}

Action test_property(Decoder& d) {
  const int property =
      d.expect_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const auto test = [property](auto x) {
    const bool subnormal = std::fpclassify(x) == FP_SUBNORMAL;
    return std::array{std::isfinite(x),
                      std::isinf(x),
                      !std::isnan(x),
                      std::isnan(x),
                      std::isfinite(x) && !subnormal,
                      subnormal}[property];
  };
  if (d.expect_one_of({"f32", "f64"}) == 0) return lanewise(d, [=](float x) { return test(x); });
  return lanewise(d, [=](double x) { return test(x); });
}

Action copy_sign(Decoder& d) {
  return with_width(d, d.type(), [&]<class T>(T) {
    constexpr T kSign = T{1} << (8 * sizeof(T) - 1);
    return lanewise(d,
                    [](T sign, T magnitude) -> T { return (sign & kSign) | (magnitude & ~kSign); });
  });
}

}  // namespace

void add_float_arithmetic(InstructionSet& set) {
  set["add/float"] = [](Decoder& d) { return arithmetic<2>(d, std::plus{}); };
  set["sub/float"] = [](Decoder& d) { return arithmetic<2>(d, std::minus{}); };
  set["mul/float"] = [](Decoder& d) { return arithmetic<2>(d, std::multiplies{}); };
  set["div/float"] = [](Decoder& d) { return arithmetic<2>(d, std::divides{}); };
  set["neg/float"] = [](Decoder& d) { return arithmetic<1>(d, std::negate{}); };
  set["abs/float"] = [](Decoder& d) {
    return arithmetic<1>(d, [](auto x) { return std::abs(x); });
  };
  set["mad/float"] = set["fma"] = multiply_add;
  set["min/float"] = extremum<false>;
  set["max/float"] = extremum<true>;
  set["testp"] = test_property;
  set["copysign"] = copy_sign;

  set["rcp"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return 1 / x; }); };
  set["sqrt"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::sqrt(x); }); };
  set["rsqrt"] = [](Decoder& d) {
    return arithmetic<1>(d, []<class T>(T x) { return static_cast<T>(1 / std::sqrt(double{x})); });
  };
  set["sin"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::sin(x); }); };
  set["cos"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::cos(x); }); };
  set["lg2"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::log2(x); }); };
  set["ex2"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return two_to_the(x); }); };
  set["tanh"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::tanh(x); }); };
}

}  // namespace ww::sim
