#include "compiler/analysis/facts.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace ww::compiler {
namespace {

constexpr uint64_t kAllBits = ~uint64_t{0};
constexpr Wide kHuge = Wide{1} << 100;  // stands in for a product too large to hold

uint64_t lowest_bit(uint64_t bits) { return bits & (~bits + 1); }
Wide magnitude(Wide value) { return value < 0 ? -value : value; }

// Lets the range, the bits and the multiple each sharpen the others.
Facts settled(Facts facts) {
  if (facts.least >= 0 && facts.most <= kAllBits) {
    const int width = std::bit_width(static_cast<uint64_t>(facts.most));
    if (width < 64) facts.ones &= (uint64_t{1} << width) - 1;
    facts.most = std::max(facts.least, std::min<Wide>(facts.most, facts.ones));
  }
  if (facts.least == 0 && facts.most == 0) return {0, 0, 0, 0};
  facts.ones &= ~(lowest_bit(facts.multiple) - 1);
  const uint64_t alignment = lowest_bit(facts.ones);
  if (facts.multiple != 0 && alignment > lowest_bit(facts.multiple)) {
    const uint64_t odd = facts.multiple / lowest_bit(facts.multiple);
    if (__builtin_mul_overflow(odd, alignment, &facts.multiple)) facts.multiple = alignment;
  }
  return facts;
}

Facts hull(std::initializer_list<Wide> corners) { return {std::min(corners), std::max(corners)}; }

Facts sum(const Facts& a, const Facts& b) {
  const bool never_carries = (a.ones & b.ones) == 0;
  return {a.least + b.least, a.most + b.most, never_carries ? a.ones | b.ones : kAllBits,
          std::gcd(a.multiple, b.multiple)};
}

Facts negated(const Facts& a) { return settled({-a.most, -a.least, kAllBits, a.multiple}); }

Facts product(const Facts& a, const Facts& b) {
  const auto times = [](Wide x, Wide y) -> Wide {
    if (x != 0 && magnitude(y) > kHuge / magnitude(x)) return (x < 0) == (y < 0) ? kHuge : -kHuge;
    return x * y;
  };
  Facts result = hull({times(a.least, b.least), times(a.least, b.most), times(a.most, b.least),
                       times(a.most, b.most)});
  if (__builtin_mul_overflow(a.multiple, b.multiple, &result.multiple)) {
    result.multiple = a.multiple;
  }
  if (b.is_constant() && b.least > 0 && std::has_single_bit(static_cast<uint64_t>(b.least))) {
    result.ones = a.ones * static_cast<uint64_t>(b.least);
  }
  return result;
}

// For a positive divisor.
Facts quotient(const Facts& a, const Facts& b) {
  Facts result = hull({floor_div(a.least, b.least), floor_div(a.least, b.most),
                       floor_div(a.most, b.least), floor_div(a.most, b.most)});
  if (!b.is_constant()) return result;
  const auto divisor = static_cast<uint64_t>(b.least);
  if (a.multiple % divisor == 0) result.multiple = a.multiple / divisor;
  if (a.is_nonnegative() && std::has_single_bit(divisor)) result.ones = a.ones / divisor;
  return result;
}

// For a positive divisor.
Facts remainder(const Facts& a, const Facts& b) {
  Facts result{0, a.is_nonnegative() ? std::min(a.most, b.most - 1) : b.most - 1, kAllBits,
               std::gcd(a.multiple, b.multiple)};
  if (!b.is_constant()) return result;
  const auto divisor = static_cast<uint64_t>(b.least);
  result.most = std::min<Wide>(result.most, divisor - result.multiple);
  if (std::has_single_bit(divisor)) result.ones = a.ones & (divisor - 1);
  return result;
}

Facts bitwise(Type type, uint64_t ones, bool is_nonnegative) {
  Facts result = Facts::any(type);
  result.ones &= ones;
  if (is_nonnegative) result.least = 0;
  return result;
}

Facts decided(bool always, bool never) { return Facts::between(always ? 1 : 0, never ? 0 : 1); }

Facts unwrapped(Op op, Type type, const Facts& a, const Facts& b) {
  // A quotient by zero is any value at all.
  const bool divides = b.least > 0;
  const bool shifts = b.is_constant() && b.least >= 0 && b.least < type.bits();
  const Facts scale =
      shifts ? Facts::exactly(kUInt64, static_cast<int64_t>(uint64_t{1} << b.least)) : b;
  const bool both_nonnegative = a.is_nonnegative() && b.is_nonnegative();
  const bool apart = a.most < b.least || b.most < a.least;
  const bool same = a.is_constant() && b.is_constant() && a.least == b.least;
  switch (op) {
    case Op::add: return sum(a, b);
    case Op::subtract: return sum(a, negated(b));
    case Op::negate: return negated(a);
    case Op::multiply: return a.is_constant() ? product(b, a) : product(a, b);
    case Op::floor_div: return divides ? quotient(a, b) : Facts::any(type);
    case Op::floor_mod: return divides ? remainder(a, b) : Facts::any(type);
    case Op::ceil_div: return divides ? negated(quotient(negated(a), b)) : Facts::any(type);
    case Op::trunc_div: return divides && both_nonnegative ? quotient(a, b) : Facts::any(type);
    case Op::trunc_mod: return divides && both_nonnegative ? remainder(a, b) : Facts::any(type);
    case Op::min: return a.either(b).both({-kHuge, std::min(a.most, b.most)});
    case Op::max: return a.either(b).both({std::max(a.least, b.least), kHuge});
    case Op::shift_left: return shifts ? product(a, scale) : Facts::any(type);
    case Op::shift_right: return shifts ? quotient(a, scale) : hull({a.least, a.most, 0});
    case Op::logical_and:
    case Op::bit_and:
      return bitwise(type, a.ones & b.ones, a.is_nonnegative() || b.is_nonnegative());
    case Op::logical_or:
    case Op::bit_or:
    case Op::bit_xor: return bitwise(type, a.ones | b.ones, both_nonnegative);
    case Op::equal: return decided(same, apart);
    case Op::not_equal: return decided(apart, same);
    case Op::less: return decided(a.most < b.least, a.least >= b.most);
    case Op::less_equal: return decided(a.most <= b.least, a.least > b.most);
    default: return Facts::any(type);
  }
}

}  // namespace

Facts Facts::any(Type type) {
  if (type.is_bool()) return between(0, 1);
  const Wide count = Wide{1} << type.bits();
  return is_signed(type.dtype) ? between(-count / 2, count / 2 - 1) : between(0, count - 1);
}

Facts Facts::exactly(Type type, int64_t value) {
  const Wide exact = is_signed(type.dtype) ? Wide{value} : Wide{static_cast<uint64_t>(value)};
  return {exact, exact, static_cast<uint64_t>(value), static_cast<uint64_t>(magnitude(exact))};
}

Facts Facts::between(Wide least, Wide most) { return settled({least, most}); }

bool Facts::fits(Type type) const {
  const Facts limits = any(type);
  return least >= limits.least && most <= limits.most;
}

Facts Facts::both(const Facts& other) const {
  Facts result{std::max(least, other.least), std::min(most, other.most), ones & other.ones, 0};
  // Facts that contradict each other describe code that never runs, so either set will do.
  if (result.least > result.most) return *this;
  const uint64_t shared = std::gcd(multiple, other.multiple);
  if (shared != 0 && __builtin_mul_overflow(multiple / shared, other.multiple, &result.multiple)) {
    result.multiple = multiple;
  }
  return settled(result);
}

Facts Facts::either(const Facts& other) const {
  return {std::min(least, other.least), std::max(most, other.most), ones | other.ones,
          std::gcd(multiple, other.multiple)};
}

Facts wrapped(Type type, const Facts& facts) {
  if (facts.fits(type)) return settled(facts);
  // Only the low bits survive, and with them only the factors of two.
  Facts result = Facts::any(type);
  const uint64_t low = facts.ones & ~(lowest_bit(facts.multiple) - 1);
  const uint64_t sign = uint64_t{1} << (type.bits() - 1);
  result.ones &= is_signed(type.dtype) ? (low & (sign - 1)) | ~(sign - 1) : low;
  return settled(result);
}

Facts apply(Op op, Type type, const Facts& a, const Facts& b) {
  return wrapped(is_comparison(op) ? kBool : type, unwrapped(op, type, a, b));
}

}  // namespace ww::compiler
