// Floating-point arithmetic.
//
// An operation is written once, for any C++ float type. Plain f32 and f64 run it natively. Every
// other form (half precision, packed, flushed, saturated or with directed rounding) goes through
// `elementwise`. The approximate instructions give the correctly rounded result, which lies within
// the manual's bounds but is not the GPU's to the bit.
#include <cmath>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"
#include "runtime/sim/numeric/host_rounding.h"
#include "runtime/sim/numeric/matrix.h"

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

  [[nodiscard]] bool is_plain(std::string_view name) const {
    return type.name == name && rounding == Rounding::nearest_even && !saturates && !relu &&
           !half_inputs;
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

template <class Operation, size_t... I>
Action arithmetic(Decoder& d, const Form& form, Operation operation,
                  std::index_sequence<I...> indices) {
  if (form.is_plain("f32") && !form.flushes)
    return lanewise(d, [=](Repeat<I, float>... x) { return canonical(operation(x...)); });
  if (form.is_plain("f32"))
    return lanewise(d, [=](Repeat<I, float>... x) {
      return canonical(flush_subnormal(operation(flush_subnormal(x)...)));
    });
  if (form.is_plain("f32x2") && !form.flushes)
    return lanewise(d, [=](Repeat<I, uint64_t>... x) {
      const auto half = [&](int shift) {
        const float value = operation(std::bit_cast<float>(static_cast<uint32_t>(x >> shift))...);
        return uint64_t{std::bit_cast<uint32_t>(canonical(value))} << shift;
      };
      return half(0) | half(32);
    });
  return elementwise(d, form, operation, indices);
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
  if (!form.is_plain("f32") || form.flushes)
    return arithmetic(d, form, [](auto a, auto b, auto c) { return std::fma(a, b, c); }, kThree);

  d.set_flow(Flow::arithmetic);
  const Operand result = d.result(kFloat);
  const std::array inputs{d.source(kFloat), d.source(kFloat), d.source(kFloat)};
  return [=](Warp& warp, Lanes lanes) {
    const auto input = [&](int i) { return warp.registers.read<float>(inputs[i]); };
    warp.registers.write(result, fused_multiply_add(input(0), input(1), input(2)), lanes);
  };
}

template <bool Maximum>
Action extremum(Decoder& d) {
  const bool keeps_nan = d.accept("NaN");
  const bool xors_signs = d.accept("xorsign");
  const bool absolute = d.accept("abs");
  const auto pick = [=]<class T>(T a, T b) {
    const bool negative = std::signbit(a) != std::signbit(b);
    if (absolute) {
      a = std::abs(a);
      b = std::abs(b);
    }
    if (std::isnan(a) || std::isnan(b)) {
      if (keeps_nan) return a + b;
      a = b = std::isnan(a) ? b : a;
    }
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    const T chosen = a_is_less == Maximum ? b : a;
    return xors_signs && negative ? -chosen : chosen;
  };
  if (d.operands_left() == 4)
    return arithmetic<3>(d, [=](auto a, auto b, auto c) { return pick(pick(a, b), c); });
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
  set["ex2"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::exp2(x); }); };
  set["tanh"] = [](Decoder& d) { return arithmetic<1>(d, [](auto x) { return std::tanh(x); }); };
}

}  // namespace ww::sim
