#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/sim/numeric/float_format.h"

namespace ww::sim {

// A PTX type, such as .u32 or .bf16x2.
struct Type {
  enum class Kind : uint8_t { predicate, untyped, unsigned_integer, signed_integer, floating };

  std::string_view name;
  Kind kind = Kind::untyped;
  int bits = 0;        // of all its elements together
  int elements = 1;    // 2 if packed
  FloatFormat format;  // of a float other than f64 and ue8m0

  [[nodiscard]] int bytes() const { return bits / 8; }
  [[nodiscard]] int element_bits() const { return bits / elements; }
  [[nodiscard]] bool is_predicate() const { return kind == Kind::predicate; }
  [[nodiscard]] bool is_float() const { return kind == Kind::floating; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::signed_integer; }
  [[nodiscard]] bool is_integer() const { return !is_float() && !is_predicate(); }
};

inline constexpr Type kPred{"pred", Type::Kind::predicate, 1};
inline constexpr Type kB8{"b8", Type::Kind::untyped, 8};
inline constexpr Type kB16{"b16", Type::Kind::untyped, 16};
inline constexpr Type kB32{"b32", Type::Kind::untyped, 32};
inline constexpr Type kB64{"b64", Type::Kind::untyped, 64};
inline constexpr Type kB128{"b128", Type::Kind::untyped, 128};
inline constexpr Type kFloat{"f32", Type::Kind::floating, 32, 1, kF32};
inline constexpr Type kDouble{"f64", Type::Kind::floating, 64};

// `name` has no leading dot.
std::optional<Type> parse_type(std::string_view name);

constexpr uint64_t low_bits(uint64_t value, int bits) {
  return bits >= 64 ? value : value & ((uint64_t{1} << bits) - 1);
}

constexpr int64_t sign_extend(uint64_t value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

// The low bits of `value`, widened as `type` asks.
inline uint64_t extend(uint64_t value, const Type& type) {
  return type.is_signed() ? sign_extend(value, type.bits) : low_bits(value, type.bits);
}

}  // namespace ww::sim
