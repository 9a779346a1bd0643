// Integer arithmetic. Everything wraps, and nothing traps.
#include <algorithm>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"

namespace ww::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// Twice as wide as T, and of its signedness.
template <class T>
using Wide = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, Int128, Uint128>,
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                       std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>>;

template <class T>
T wrapping_add(T a, T b) {
  return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

template <class T>
T wrapping_negate(T a) {
  return static_cast<T>(0 - static_cast<uint64_t>(a));
}

template <class T>
T low_product(T a, T b) {
  return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

template <class T>
T high_product(T a, T b) {
  return static_cast<T>(Wide<T>{a} * b >> (8 * sizeof(T)));
}

int32_t saturate(int64_t value) {
  return static_cast<int32_t>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

// An operation on both halves of a .u16x2 or .s16x2.
template <class Operation>
Action on_halves(Decoder& d, const Type& type, Operation operation) {
  return lanewise(d, [operation, is_signed = type.is_signed()](uint32_t a, uint32_t b) {
    const auto half = [&](int shift) {
      const auto widen = [&](uint32_t x) -> int32_t {
        return is_signed ? static_cast<int16_t>(x >> shift) : static_cast<uint16_t>(x >> shift);
      };
      return uint32_t{static_cast<uint16_t>(operation(widen(a), widen(b)))} << shift;
    };
    return half(0) | half(16);
  });
}

// The carry chain: add.cc, addc, sub.cc, subc, mad.cc and madc.
enum class Chain : uint8_t { add, subtract, multiply_add };

Action carry_chain(Decoder& d, Chain chain, bool takes_carry, bool gives_carry) {
  const bool high = chain == Chain::multiply_add && d.expect_one_of({"lo", "hi"}) == 1;
  const Type type = d.type();
  if (!type.is_integer() || (type.bits != 32 && type.bits != 64)) d.fail_unmodelled(type);
  d.set_flow(Flow::arithmetic);
  const Operand result = d.result(type);
  const Operand a = d.source(type);
  const Operand b = d.source(type);
  const Operand c = chain == Chain::multiply_add ? d.source(type) : b;
  const Operand flag{.slot = d.symbols.carry_flag(), .predicate = true};
  if (takes_carry) d.also_reads(flag);
  if (gives_carry) d.also_writes(flag);
  return [=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    const Lanes carry_in = takes_carry ? registers.test(flag) : 0;
    Lanes carry_out = 0;
    for (int lane : Each(lanes)) {
      const auto widen = [&](Operand x) {
        const uint64_t bits = extend(registers.get(x, lane), type);
        return type.is_signed() ? static_cast<Uint128>(static_cast<int64_t>(bits)) : bits;
      };
      Uint128 left = registers.get(a, lane);
      if (chain == Chain::multiply_add)
        left = low_bits(static_cast<uint64_t>(widen(a) * widen(b) >> (high ? type.bits : 0)),
                        type.bits);
      const Uint128 right = Uint128{registers.get(c, lane)} + (has_lane(carry_in, lane) ? 1 : 0);
      const Uint128 total = chain == Chain::subtract ? left - right : left + right;
      registers.set(result, lane, static_cast<uint64_t>(total));
      if (total >> type.bits != 0) carry_out |= lane_bit(lane);
    }
    if (gives_carry) registers.assign(flag, carry_out, lanes);
  };
}

Action add(Decoder& d) {
  if (d.accept("cc")) return carry_chain(d, Chain::add, false, true);
  const Type type = d.type();
  if (type.elements == 2) return on_halves(d, type, std::plus{});
  if (d.accept("sat"))
    return lanewise(d, [](int32_t a, int32_t b) { return saturate(int64_t{a} + b); });
  return with_width(d, type,
                    [&]<class T>(T) { return lanewise(d, [](T a, T b) -> T { return a + b; }); });
}

Action subtract(Decoder& d) {
  if (d.accept("cc")) return carry_chain(d, Chain::subtract, false, true);
  const Type type = d.type();
  if (type.elements == 2) return on_halves(d, type, std::minus{});
  if (d.accept("sat"))
    return lanewise(d, [](int32_t a, int32_t b) { return saturate(int64_t{a} - b); });
  return with_width(d, type,
                    [&]<class T>(T) { return lanewise(d, [](T a, T b) -> T { return a - b; }); });
}

template <bool Adds, class R, class T, class Product>
Action product(Decoder& d, Product multiply) {
  if constexpr (Adds)
    return lanewise(d, [=](T a, T b, R c) { return wrapping_add<R>(multiply(a, b), c); });
  else
    return lanewise(d, [=](T a, T b) -> R { return multiply(a, b); });
}

template <bool Adds>
Action multiply(Decoder& d) {
  if (Adds && d.accept("cc")) return carry_chain(d, Chain::multiply_add, false, true);
  enum Part : uint8_t { low, high, wide };
  const int part = d.expect_one_of({"lo", "hi", "wide"});
  const Type type = d.type();
  if (Adds && part == high && d.accept("sat"))
    return lanewise(d, [](int32_t a, int32_t b, int32_t c) {
      return saturate(int64_t{high_product(a, b)} + c);
    });
  return with_integer(d, type, [&]<class T>(T) -> Action {
    if (part == low) return product<Adds, T, T>(d, [](T a, T b) { return low_product(a, b); });
    if (part == high) return product<Adds, T, T>(d, [](T a, T b) { return high_product(a, b); });
    if constexpr (sizeof(T) < 8)
      return product<Adds, Wide<T>, T>(d, [](T a, T b) { return Wide<T>{a} * b; });
    d.fail_unmodelled(type);
  });
}

template <bool Adds>
Action multiply24(Decoder& d) {
  const int shift = 16 * d.expect_one_of({"lo", "hi"});
  const bool is_signed = d.type().is_signed();
  if (Adds && shift > 0 && is_signed && d.accept("sat"))
    return lanewise(d, [](uint32_t a, uint32_t b, int32_t c) {
      return saturate((sign_extend(a, 24) * sign_extend(b, 24) >> 16) + c);
    });
  return product<Adds, uint32_t, uint32_t>(d, [=](uint32_t a, uint32_t b) {
    const auto widen = [&](uint32_t x) -> int64_t {
      return is_signed ? sign_extend(x, 24) : x & 0xFFFFFF;
    };
    return static_cast<uint32_t>(widen(a) * widen(b) >> shift);
  });
}

// The manual leaves division by zero open. Here it gives all ones.
template <bool Remainder>
Action divide(Decoder& d) {
  return with_integer(d, d.type(), [&]<class T>(T) {
    return lanewise(d, [](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return Remainder ? 0 : wrapping_negate(a);
      return Remainder ? a % b : a / b;
    });
  });
}

template <bool Maximum>
Action extremum(Decoder& d) {
  const bool relu = d.accept("relu");
  const auto pick = [relu]<class T>(T a, T b) {
    const T chosen = Maximum ? std::max(a, b) : std::min(a, b);
    return relu ? std::max(chosen, T{0}) : chosen;
  };
  const Type type = d.type();
  if (type.elements == 2) return on_halves(d, type, pick);
  return with_integer(
      d, type, [&]<class T>(T) { return lanewise(d, [=](T a, T b) { return pick(a, b); }); });
}

// dp4a, and dp2a, whose `a` holds two halves that meet two of the bytes of `b`.
Action dot_product(Decoder& d, int terms) {
  const int first_byte = terms == 2 ? 2 * d.expect_one_of({"lo", "hi"}) : 0;
  const bool a_signed = d.type().is_signed();
  const bool b_signed = d.type().is_signed();
  return lanewise(d, [=](uint32_t a, uint32_t b, uint32_t sum) {
    const auto field = [](uint32_t word, int index, int bits, bool is_signed) {
      const uint32_t shifted = word >> (index * bits);
      return static_cast<uint32_t>(is_signed ? sign_extend(shifted, bits)
                                             : low_bits(shifted, bits));
    };
    for (int i = 0; i < terms; ++i)
      sum += field(a, i, 32 / terms, a_signed) * field(b, first_byte + i, 8, b_signed);
    return sum;
  });
}

}  // namespace

void add_integer_arithmetic(InstructionSet& set) {
  set["add"] = add;
  set["sub"] = subtract;
  set["mul"] = multiply<false>;
  set["mad"] = multiply<true>;
  set["mul24"] = multiply24<false>;
  set["mad24"] = multiply24<true>;
  set["div"] = divide<false>;
  set["rem"] = divide<true>;
  set["min"] = extremum<false>;
  set["max"] = extremum<true>;
  set["addc"] = [](Decoder& d) { return carry_chain(d, Chain::add, true, d.accept("cc")); };
  set["subc"] = [](Decoder& d) { return carry_chain(d, Chain::subtract, true, d.accept("cc")); };
  set["madc"] = [](Decoder& d) {
    return carry_chain(d, Chain::multiply_add, true, d.accept("cc"));
  };
  set["dp4a"] = [](Decoder& d) { return dot_product(d, 4); };
  set["dp2a"] = [](Decoder& d) { return dot_product(d, 2); };

  set["neg"] = [](Decoder& d) {
    return with_width(d, d.type(), [&]<class T>(T) {
      return lanewise(d, [](T a) { return wrapping_negate(a); });
    });
  };
  set["abs"] = [](Decoder& d) {
    return with_width(d, d.type(), [&]<class T>(T) {
      return lanewise(d, [](std::make_signed_t<T> a) { return a < 0 ? wrapping_negate(a) : a; });
    });
  };
  set["sad"] = [](Decoder& d) {
    return with_integer(d, d.type(), [&]<class T>(T) {
      return lanewise(d, [](T a, T b, T c) {
        return wrapping_add(c, wrapping_add(std::max(a, b), wrapping_negate(std::min(a, b))));
      });
    });
  };
}

}  // namespace ww::sim
