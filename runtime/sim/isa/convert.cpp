// cvt. Every float passes through a double, which holds it exactly.
#include <algorithm>
#include <cmath>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"
#include "runtime/sim/numeric/host_rounding.h"

namespace ww::sim {
namespace {

using Width = Decoder::Width;

double round_to_integer(double value, Rounding rounding) {
  if (rounding == Rounding::nearest_even) return std::nearbyint(value);
  if (rounding == Rounding::toward_zero) return std::trunc(value);
  return rounding == Rounding::down ? std::floor(value) : std::ceil(value);
}

// Keeps 53 bits and remembers in the last whether any were lost, so that a second rounding is
// exact.
double to_double_rounding_to_odd(uint64_t magnitude) {
  const int excess = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t sticky = low_bits(magnitude, excess) != 0 ? 1 : 0;
  return static_cast<double>(magnitude >> excess | sticky) * power_of_two(excess);
}

struct Conversion {
  std::optional<int> integral;  // rni, rzi, rmi or rpi
  Rounding rounding;
  bool flushes, saturates, finite, relu;
  Type to, from;

  explicit Conversion(Decoder& d)
      : integral(d.accept_one_of({"rni", "rzi", "rmi", "rpi"})),
        rounding(d.rounding().value_or(Rounding::nearest_even)),
        flushes(d.accept("ftz")),
        saturates(d.accept("sat")),
        finite(d.accept("satfinite")),
        relu(d.accept("relu")),
        to(d.type()),
        from(d.type()) {
    for (const Type& type : {to, from})
      if (type.is_predicate() || type.bits > 64 || (type.elements > 1 && !type.is_float()))
        d.fail_unmodelled(type);
    if (from.elements > to.elements || (to.elements > 1 && !from.is_float()))
      d.fail_unmodelled(from);
  }

  [[nodiscard]] bool only_rounds_to_nearest() const {
    return !integral && rounding == Rounding::nearest_even && !flushes && !saturates && !relu;
  }

  // One element.
  [[nodiscard]] uint64_t operator()(uint64_t bits) const {
    if (from.is_float())
      return to.is_float() ? write_float(read_float(bits)) : write_integer(read_float(bits));
    bits = extend(bits, from);
    const bool negative = from.is_signed() && static_cast<int64_t>(bits) < 0;
    if (!to.is_float()) return extend(saturates ? clamp_integer(bits, negative) : bits, to);
    if (to.bits == 64)
      return write_float(with_rounding(
          rounding,
          [=](uint64_t x) {
            return negative ? static_cast<double>(static_cast<int64_t>(x)) : static_cast<double>(x);
          },
          bits));
    return write_float(negative ? -to_double_rounding_to_odd(-bits)
                                : to_double_rounding_to_odd(bits));
  }

 private:
  [[nodiscard]] uint64_t largest() const {
    return low_bits(~uint64_t{0}, to.bits - (to.is_signed() ? 1 : 0));
  }
  [[nodiscard]] int64_t smallest() const {
    return to.is_signed() ? static_cast<int64_t>(~largest()) : 0;
  }

  [[nodiscard]] uint64_t clamp_integer(uint64_t bits, bool negative) const {
    return negative ? std::max(static_cast<int64_t>(bits), smallest()) : std::min(bits, largest());
  }

  [[nodiscard]] double read_float(uint64_t bits) const {
    constexpr std::array kModes{Rounding::nearest_even, Rounding::toward_zero, Rounding::down,
                                Rounding::up};
    const auto word = static_cast<uint32_t>(bits);
    double value = 0;
    if (from.name == "f64")
      value = std::bit_cast<double>(bits);
    else if (from.element_bits() == 32)
      value = flushes ? flush_subnormal(std::bit_cast<float>(word)) : std::bit_cast<float>(word);
    else
      value = from.name == "ue8m0x2" ? decode_e8m0(word) : decode(from.format, word);
    return integral ? round_to_integer(value, kModes[*integral]) : value;
  }

  [[nodiscard]] uint64_t write_float(double value) const {
    if (relu && value <= 0) value = 0;
    if (saturates) value = clamp_to_unit(value);
    if (to.name == "f64") return std::bit_cast<uint64_t>(value);
    if (to.name == "ue8m0x2") return encode_e8m0(value, rounding, finite);
    const uint32_t bits = encode(to.format, value, rounding, finite);
    if (to.name == "tf32") return bits << kTf32Padding;
    if (to.name != "f32" || !flushes) return bits;
    return std::bit_cast<uint32_t>(flush_subnormal(std::bit_cast<float>(bits)));
  }

  [[nodiscard]] uint64_t write_integer(double value) const {
    if (std::isnan(value))
      return from.bits == 64 || to.bits == 64 ? extend(uint64_t{1} << (to.bits - 1), to) : 0;
    if (value >= static_cast<double>(largest())) return largest();
    if (value <= static_cast<double>(smallest())) return smallest();
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  }
};

// The conversions that inner loops are made of, in a form that the host compiler can see through.
template <const FloatFormat& Format, bool Saturate = false>
Action narrow_pair(Decoder& d) {
  using Pair = std::conditional_t<Format.bits() == 16, uint32_t, uint16_t>;
  return lanewise(
      d,
      [](float high, float low) __attribute__((always_inline)) {
        return static_cast<Pair>(narrow<Format, Saturate>(high) << Format.bits() |
                                 narrow<Format, Saturate>(low));
      },
      Flow::selection);
}

template <const FloatFormat& Format>
Action narrow_one(Decoder& d) {
  return lanewise(d, [](float x) { return static_cast<uint16_t>(narrow<Format>(x)); });
}

template <class To, class From>
Action cast(Decoder& d) {
  return lanewise(d, [](From x) { return static_cast<To>(x); }, Flow::selection);
}

Action common_conversion(Decoder& d, const Conversion& c) {
  if (d.register_bits() != c.to.bits || d.register_bits(1) != c.from.bits ||
      !c.only_rounds_to_nearest())
    return nullptr;
  const auto is = [&](std::string_view to, std::string_view from) {
    return c.to.name == to && c.from.name == from;
  };
  if (c.finite && is("e4m3x2", "f32")) return narrow_pair<kE4m3, true>(d);
  if (c.finite && is("e5m2x2", "f32")) return narrow_pair<kE5m2, true>(d);
  if (c.finite) return nullptr;
  if (is("bf16x2", "f32")) return narrow_pair<kBf16>(d);
  if (is("f16x2", "f32")) return narrow_pair<kF16>(d);
  if (is("bf16", "f32")) return narrow_one<kBf16>(d);
  if (is("f16", "f32")) return narrow_one<kF16>(d);
  if (is("f32", "bf16")) return lanewise(d, [](uint16_t x) { return widen_bf16(x); });
  if (is("f32", "f16")) return lanewise(d, [](uint16_t x) { return canonical(widen_f16(x)); });
  if (is("f32", "s32")) return cast<float, int32_t>(d);
  if (is("u64", "u32")) return cast<uint64_t, uint32_t>(d);
  if (is("s64", "s32")) return cast<int64_t, int32_t>(d);
  if (is("u32", "u64")) return cast<uint32_t, uint64_t>(d);
  if (is("u32", "u16")) return cast<uint32_t, uint16_t>(d);
  if (is("u16", "u32")) return cast<uint16_t, uint32_t>(d);
  return nullptr;
}

// cvt.pack: two saturated integers, below what is left of `c`.
Action pack_integers(Decoder& d) {
  d.expect("sat");
  const int choice = d.expect_one_of({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  d.expect("s32");
  const int bits = 2 << (choice / 2);
  const int32_t low = choice % 2 == 1 ? -(1 << (bits - 1)) : 0;
  const auto pack = [=](int32_t a, int32_t b) {
    const auto field = [&](int32_t x) {
      return low_bits(std::clamp(x, low, low + (1 << bits) - 1), bits);
    };
    return static_cast<uint32_t>(field(a) << bits | field(b));
  };
  if (bits == 16) return lanewise(d, pack, Flow::selection);
  d.expect("b32");
  return lanewise(
      d, [=](int32_t a, int32_t b, uint32_t c) { return c << (2 * bits) | pack(a, b); },
      Flow::selection);
}

// cvt.rs: each half of the last operand is added to the bits that one element loses.
Action round_stochastically(Decoder& d) {
  const FloatFormat format = d.expect_one_of({"f16x2", "bf16x2"}) == 0 ? kF16 : kBf16;
  d.expect("f32");
  const auto one = [format, finite = d.accept("satfinite"), relu = d.accept("relu")](
                       double x, uint32_t random) {
    if (relu && x <= 0) return 0U;
    if (std::isfinite(x) && x != 0) {
      const int lost = kF32.mantissa_bits - format.mantissa_bits;
      const double unit =
          power_of_two(std::max(std::ilogb(x), 1 - format.bias()) - format.mantissa_bits);
      const double nudge = static_cast<double>(low_bits(random, lost)) * power_of_two(-lost);
      x = std::copysign(std::floor(std::abs(x) / unit + nudge) * unit, x);
    }
    return encode(format, x, Rounding::nearest_even, finite);
  };
  return lanewise(d, [=](float high, float low, uint32_t random) {
    return one(high, random >> 16) << 16 | one(low, random);
  });
}

// To and from s2f6: a signed byte that counts 64ths of a scale.
Action convert_fixed_point(Decoder& d, bool narrows) {
  d.expect("rn");
  const bool finite = d.accept("satfinite");
  const bool relu = d.accept("relu");
  const bool from_two = narrows && d.accept("f32");
  if (!from_two) d.expect("bf16x2");
  const Operand result = d.result(narrows ? kB16 : kB32);
  const Operand a = d.source(narrows ? kB32 : kB16);
  const Operand b = from_two ? d.source(kB32) : a;
  constexpr uint64_t kUnitScales = 0x7F7F;
  const Operand scales =
      d.accept("scaled::n2::ue8m0") ? d.source(kB16) : d.symbols.constant(kUnitScales, false);

  const auto one = [=](uint32_t source, uint32_t scale, int half) -> uint32_t {
    const double unit = decode_e8m0(scale >> (8 * half)) / 64;
    double x = static_cast<int8_t>(source >> (8 * half)) * unit;
    if (narrows)
      x = (from_two ? decode(kF32, source) : decode(kBf16, source >> (16 * half))) / unit;
    if (relu && x <= 0) x = 0;
    if (!narrows) return encode(kBf16, x, Rounding::nearest_even, finite) << (16 * half);
    const double code =
        std::isnan(x) ? INT8_MAX : std::clamp<double>(std::nearbyint(x), INT8_MIN, INT8_MAX);
    return static_cast<uint8_t>(static_cast<int>(code)) << (8 * half);
  };
  return [=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    for (int lane : Each(lanes)) {
      const uint32_t both = registers.word(scales, lane);
      registers.set(result, lane,
                    one(registers.word(a, lane), both, 1) | one(registers.word(b, lane), both, 0));
    }
  };
}

Action convert(Decoder& d) {
  if (d.accept("rs")) return round_stochastically(d);
  if (d.accept("s2f6x2")) return convert_fixed_point(d, d.register_bits() == 16);
  const Conversion conversion(d);
  if (Action action = common_conversion(d, conversion)) return action;
  const Type& to = conversion.to;
  const Type& from = conversion.from;
  d.set_flow(Flow::selection);
  const Operand result = d.result(to, Width::fitting);
  const Operand a = d.source(from, Width::fitting);

  if (conversion.only_rounds_to_nearest() && to.is_integer() && from.is_integer())
    return [=](Warp& warp, Lanes lanes) {
      for (int lane : Each(lanes))
        warp.registers.set(result, lane, extend(extend(warp.registers.get(a, lane), from), to));
    };
  if (to.elements == 1)
    return [=](Warp& warp, Lanes lanes) {
      for (int lane : Each(lanes))
        warp.registers.set(result, lane, conversion(warp.registers.get(a, lane)));
    };

  // The upper element comes from the first of two sources, or from the upper half of a packed one.
  const Operand b = from.elements == 1 ? d.source(from, Width::fitting) : a;
  const int upper = from.bits - from.element_bits();
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes))
      warp.registers.set(result, lane,
                         conversion(warp.registers.get(a, lane) >> upper) << to.element_bits() |
                             conversion(warp.registers.get(b, lane)));
  };
}

}  // namespace

void add_conversions(InstructionSet& set) {
  set["cvt"] = convert;
  set["cvt.pack"] = pack_integers;
}

}  // namespace ww::sim
