// Comparison and selection.
#include <cmath>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"

namespace ww::sim {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

unsigned accepted_outcomes(Decoder& d) {
  constexpr std::array<unsigned, 6> kOrdered{kEqual,         kLess | kGreater, kLess,
                                             kLess | kEqual, kGreater,         kGreater | kEqual};
  if (const auto test = d.accept_one_of({"equ", "neu", "ltu", "leu", "gtu", "geu"}))
    return kOrdered[*test] | kUnordered;
  if (const auto test = d.accept_one_of({"lo", "ls", "hi", "hs"})) return kOrdered[*test + 2];
  if (d.accept("num")) return kLess | kEqual | kGreater;
  if (d.accept("nan")) return kUnordered;
  return kOrdered[d.expect_one_of({"eq", "ne", "lt", "le", "gt", "ge"})];
}

// A table, since loops over it vectorise where shifts by the lane do not.
constexpr auto kLaneBits = [] {
  PerLane<Lanes> bits{};
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = lane_bit(lane);
  return bits;
}();

template <class T>
[[gnu::always_inline]] inline Lanes compare(const PerLane<T>& a, const PerLane<T>& b,
                                            unsigned accepted) {
  Lanes less = 0;
  Lanes equal = 0;
  Lanes greater = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    less |= kLaneBits[lane] & -Lanes{a[lane] < b[lane]};
    equal |= kLaneBits[lane] & -Lanes{a[lane] == b[lane]};
    greater |= kLaneBits[lane] & -Lanes{a[lane] > b[lane]};
  }
  const auto when = [&](Outcome outcome, Lanes lanes) {
    return (accepted & outcome) != 0 ? lanes : 0;
  };
  return when(kLess, less) | when(kEqual, equal) | when(kGreater, greater) |
         when(kUnordered, ~(less | equal | greater));
}

// The two results of a setp: one for each half of a packed type, or else the test and its opposite.
using Verdict = std::array<Lanes, 2>;
using Test = std::function<Verdict(const Registers&)>;

Test decode_test(Decoder& d, const Type& type) {
  const unsigned accepted = accepted_outcomes(d);
  const bool flushes = d.accept("ftz");
  const Operand a = d.source(type);
  const Operand b = d.source(type);
  const auto native = [=]<class T>(T) -> Test {
    return [=](const Registers& registers) {
      Lanes holds = 0;
      vectorized([&] { holds = compare(registers.read<T>(a), registers.read<T>(b), accepted); })();
      return Verdict{holds, ~holds};
    };
  };
  if (type.is_integer() && type.elements == 1) {
    if (type.bits == 16) return type.is_signed() ? native(int16_t{}) : native(uint16_t{});
    if (type.bits == 32) return type.is_signed() ? native(int32_t{}) : native(uint32_t{});
    if (type.bits == 64) return type.is_signed() ? native(int64_t{}) : native(uint64_t{});
  }
  if (type.name == "f64") return native(double{});
  if (type.name == "f32" && !flushes) return native(float{});
  if (!type.is_float() || type.bits > 32 || type.element_bits() < 16) d.fail_unmodelled(type);

  return [=](const Registers& registers) {
    const double least = flushes ? power_of_two(1 - type.format.bias()) : 0;
    const auto half = [&](int shift) {
      const auto values = [&](Operand operand) {
        PerLane<double> result;
        for (int lane = 0; lane < kWarpSize; ++lane) {
          const double value = decode(type.format, registers.word(operand, lane) >> shift);
          result[lane] = std::abs(value) < least ? 0 : value;
        }
        return result;
      };
      return compare(values(a), values(b), accepted);
    };
    return Verdict{half(0), type.elements == 2 ? half(16) : ~half(0)};
  };
}

// A test, combined with a predicate if the instruction has .and, .or or .xor.
Test decode_combined_test(Decoder& d, const Type& type) {
  Test test = decode_test(d, type);
  const auto operation = d.accept_one_of({"and", "or", "xor"});
  if (!operation) return test;
  return [test, operation, other = d.source(kPred)](const Registers& registers) {
    const Lanes c = registers.test(other);
    Verdict verdict = test(registers);
    for (Lanes& x : verdict) x = std::array{x & c, x | c, x ^ c}[*operation];
    return verdict;
  };
}

Action set_predicate(Decoder& d) {
  d.set_flow(Flow::arithmetic);
  const auto results = d.result_and_predicate(kPred);
  return [results, test = decode_combined_test(d, d.type())](Warp& warp, Lanes lanes) {
    const Verdict verdict = test(warp.registers);
    warp.registers.assign(results.first, verdict[0], lanes);
    warp.registers.assign(results.second, verdict[1], lanes);
  };
}

Action set_value(Decoder& d) {
  d.set_flow(Flow::arithmetic);
  const Type to = d.type();
  const Type from = d.type();
  if (to.bits != 16 && to.bits != 32) d.fail_unmodelled(to);
  if (to.is_float() && to.element_bits() < 16) d.fail_unmodelled(to);
  const Operand result = d.result(to);
  const int width = to.bits / from.elements;
  const uint64_t truth = to.is_float() ? encode(to.format, 1.0) : low_bits(~0U, width);
  return [=, test = decode_combined_test(d, from)](Warp& warp, Lanes lanes) {
    const Verdict verdict = test(warp.registers);
    for (int lane : Each(lanes)) {
      uint64_t value = 0;
      for (int i = 0; i < from.elements; ++i)
        if (has_lane(verdict[i], lane)) value |= truth << (i * width);
      warp.registers.set(result, lane, value);
    }
  };
}

Action select(Decoder& d) {
  const Type type = d.type();
  return with_width(d, type, [&]<class T>(T) -> Action {
    d.set_flow(Flow::selection);
    const Operand result = d.result(type);
    const Operand a = d.source(type);
    const Operand b = d.source(type);
    const Operand condition = d.source(kPred);
    return vectorized([=](Warp& warp, Lanes lanes) {
      Registers& registers = warp.registers;
      const Lanes takes_a = registers.test(condition);
      const auto from_a = registers.read<T>(a);
      auto values = registers.read<T>(b);
      for (int lane = 0; lane < kWarpSize; ++lane)
        values[lane] = (takes_a & kLaneBits[lane]) != 0 ? from_a[lane] : values[lane];
      registers.write(result, values, lanes);
    });
  });
}

Action select_by_sign(Decoder& d) {
  const bool flushes = d.accept("ftz");
  const Type type = d.type();
  const bool by_float = d.expect_one_of({"s32", "f32"}) == 1;
  return with_width(d, type, [&]<class T>(T) {
    return lanewise(
        d,
        [=](T a, T b, float c) {
          const float sign = flushes ? flush_subnormal(c) : c;
          return (by_float ? sign >= 0 : std::bit_cast<int32_t>(c) >= 0) ? a : b;
        },
        Flow::selection);
  });
}

}  // namespace

void add_comparisons(InstructionSet& set) {
  set["setp"] = set_predicate;
  set["set"] = set_value;
  set["selp"] = select;
  set["slct"] = select_by_sign;
}

}  // namespace ww::sim
