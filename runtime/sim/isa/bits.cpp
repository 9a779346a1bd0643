// Logic, shifts and bit fields.
#include <algorithm>
#include <bit>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"

namespace ww::sim {
namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <class Operation>
Action logic(Decoder& d) {
  const Type type = d.type();
  if (!type.is_predicate())
    return with_width(d, type, [&]<class T>(T) {
      return lanewise(d, [](T a, T b) -> T { return Operation{}(a, b); }, Flow::selection);
    });
  d.set_flow(Flow::selection);
  const Operand result = d.result(kPred);
  const Operand a = d.source(kPred);
  const Operand b = d.source(kPred);
  return [=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    registers.assign(result, Operation{}(registers.test(a), registers.test(b)), lanes);
  };
}

Action invert(Decoder& d) {
  const Type type = d.type();
  if (type.is_predicate()) return lanewise(d, [](bool a) { return !a; });
  return with_width(d, type, [&]<class T>(T) {
    return lanewise(d, [](T a) -> T { return ~a; }, Flow::selection);
  });
}

[[gnu::always_inline]] inline uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row)
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  return result;
}

Action lop3(Decoder& d) {
  d.expect("b32");
  const auto test = d.accept_one_of({"and", "or"});
  if (!test)
    return lanewise(
        d,
        [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) { return look_up(a, b, c, table); },
        Flow::selection);

  d.set_flow(Flow::selection);
  const auto results = d.result_and_predicate(kB32);
  const std::array words{d.source(kB32), d.source(kB32), d.source(kB32), d.source(kB32)};
  return [=, other = d.source(kPred)](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    Lanes nonzero = 0;
    for (int lane : Each(lanes)) {
      const auto word = [&](int i) { return registers.word(words[i], lane); };
      const uint32_t value = look_up(word(0), word(1), word(2), word(3));
      registers.set(results.first, lane, value);
      if (value != 0) nonzero |= lane_bit(lane);
    }
    const Lanes given = registers.test(other);
    registers.assign(results.second, test == 0 ? nonzero & given : nonzero | given, lanes);
  };
}

Action shift_left(Decoder& d) {
  return with_width(d, d.type(), [&]<class T>(T) {
    return lanewise(
        d, [](T a, uint32_t n) -> T { return n < kBits<T> ? a << n : 0; }, Flow::selection);
  });
}

Action shift_right(Decoder& d) {
  return with_integer(d, d.type(), [&]<class T>(T) {
    return lanewise(
        d,
        [](T a, uint32_t n) -> T {
          return std::is_signed_v<T> || n < kBits<T> ? a >> std::min(n, kBits<T> - 1) : 0;
        },
        Flow::selection);
  });
}

// The amount of a shift or the size of a field, as .clamp or .wrap limits it.
auto limit(Decoder& d) {
  const bool wraps = d.expect_one_of({"clamp", "wrap"}) == 1;
  return [wraps](uint32_t n) { return wraps ? n & 31 : std::min(n, 32U); };
}

Action funnel_shift(Decoder& d) {
  const bool left = d.expect_one_of({"r", "l"}) == 1;
  const auto amount = limit(d);
  d.expect("b32");
  return lanewise(
      d,
      [=](uint32_t low, uint32_t high, uint32_t n) {
        const uint64_t both = uint64_t{high} << 32 | low;
        return static_cast<uint32_t>(left ? both << amount(n) >> 32 : both >> amount(n));
      },
      Flow::selection);
}

Action extract_field(Decoder& d) {
  return with_integer(d, d.type(), [&]<class T>(T) {
    return lanewise(
        d,
        [](T a, uint32_t position, uint32_t length) -> T {
          position &= 0xFF;
          length &= 0xFF;
          if (length == 0 || (!std::is_signed_v<T> && position >= kBits<T>)) return 0;
          position = std::min(position, kBits<T> - 1);
          const int kept = static_cast<int>(std::min(length, kBits<T> - position));
          const auto field = static_cast<uint64_t>(a >> position);
          return static_cast<T>(std::is_signed_v<T> ? sign_extend(field, kept)
                                                    : low_bits(field, kept));
        },
        Flow::selection);
  });
}

Action insert_field(Decoder& d) {
  return with_width(d, d.type(), [&]<class T>(T) {
    return lanewise(
        d,
        [](T field, T into, uint32_t position, uint32_t length) -> T {
          position &= 0xFF;
          if (position >= kBits<T>) return into;
          const uint64_t mask = low_bits(~uint64_t{0}, static_cast<int>(length & 0xFF)) << position;
          return (into & ~mask) | (uint64_t{field} << position & mask);
        },
        Flow::selection);
  });
}

Action find_top_bit(Decoder& d) {
  const bool as_shift = d.accept("shiftamt");
  return with_integer(d, d.type(), [&]<class T>(T) {
    return lanewise(d, [=](T a) -> uint32_t {
      const auto bits = static_cast<std::make_unsigned_t<T>>(std::cmp_less(a, 0) ? ~a : a);
      if (bits == 0) return UINT32_MAX;
      return as_shift ? std::countl_zero(bits) : std::bit_width(bits) - 1;
    });
  });
}

Action reverse(Decoder& d) {
  return with_width(d, d.type(), [&]<class T>(T) {
    return lanewise(d, [](T a) {
      T result = 0;
      for (uint32_t i = 0; i < kBits<T>; ++i, a >>= 1) result = result << 1 | (a & 1);
      return result;
    });
  });
}

Action permute(Decoder& d) {
  // Each mode is four ordinary selectors, of which the low two bits of `c` choose one.
  static constexpr std::array<std::array<uint32_t, 4>, 6> kModes{
      {{0x3210, 0x4321, 0x5432, 0x6543},
       {0x5670, 0x6701, 0x7012, 0x0123},
       {0x0000, 0x1111, 0x2222, 0x3333},
       {0x3210, 0x3211, 0x3222, 0x3333},
       {0x0000, 0x1110, 0x2210, 0x3210},
       {0x1010, 0x3232, 0x1010, 0x3232}}};
  const auto mode = d.accept_one_of({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  d.expect("b32");
  return lanewise(
      d,
      [=](uint32_t a, uint32_t b, uint32_t c) {
        const uint64_t bytes = uint64_t{b} << 32 | a;
        uint32_t selector = mode ? kModes[*mode][c & 3] : c;
        uint32_t result = 0;
        for (int shift = 0; shift < 32; shift += 8, selector >>= 4) {
          const uint32_t byte = bytes >> (8 * (selector & 7)) & 0xFF;
          result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << shift;
        }
        return result;
      },
      Flow::selection);
}

// The position of the |n|th set bit from `base`, upwards if n is positive.
uint32_t find_nth_set(uint32_t mask, uint32_t base, int32_t n) {
  int64_t left = std::max<int64_t>(std::abs(int64_t{n}), 1);
  for (uint32_t at = base; at < 32; at += n > 0 ? 1 : -1) {
    left -= mask >> at & 1;
    if (left == 0) return at;
    if (n == 0) break;
  }
  return ~0U;
}

}  // namespace

void add_bit_operations(InstructionSet& set) {
  set["and"] = logic<std::bit_and<>>;
  set["or"] = logic<std::bit_or<>>;
  set["xor"] = logic<std::bit_xor<>>;
  set["not"] = invert;
  set["lop3"] = lop3;
  set["shl"] = shift_left;
  set["shr"] = shift_right;
  set["shf"] = funnel_shift;
  set["bfe"] = extract_field;
  set["bfi"] = insert_field;
  set["bfind"] = find_top_bit;
  set["brev"] = reverse;
  set["prmt"] = permute;

  set["cnot"] = [](Decoder& d) {
    return with_width(d, d.type(),
                      [&]<class T>(T) { return lanewise(d, [](T a) -> T { return a == 0; }); });
  };
  set["popc"] = [](Decoder& d) {
    return with_width(
        d, d.type(), [&]<class T>(T) { return lanewise(d, [](T a) { return std::popcount(a); }); });
  };
  set["clz"] = [](Decoder& d) {
    return with_width(d, d.type(), [&]<class T>(T) {
      return lanewise(d, [](T a) { return std::countl_zero(a); });
    });
  };
  set["fns"] = [](Decoder& d) {
    d.expect("b32");
    return lanewise(
        d, [](uint32_t mask, uint32_t base, int32_t n) { return find_nth_set(mask, base, n); });
  };
  set["bmsk"] = [](Decoder& d) {
    d.expect("b32");
    return lanewise(d, [amount = limit(d)](uint32_t position, uint32_t length) {
      return static_cast<uint32_t>(low_bits(~0U, static_cast<int>(amount(length)))
                                   << amount(position));
    });
  };
  set["szext"] = [](Decoder& d) {
    return lanewise(d,
                    [amount = limit(d), is_signed = d.type().is_signed()](uint32_t a, uint32_t n) {
                      const int bits = static_cast<int>(amount(n));
                      return static_cast<uint32_t>(is_signed && bits > 0 ? sign_extend(a, bits)
                                                                         : low_bits(a, bits));
                    });
  };
}

}  // namespace ww::sim
