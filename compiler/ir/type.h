// The types of expressions: numbers, short vectors of them, and pointers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/artifact/dtype.h"

namespace ww::compiler {

enum class Space : uint8_t {
  global,
  shared,
  cluster,  // the shared memory of any CTA in the cluster
  local,    // registers, if every index is a constant
  tmem,
  tensor_map,
};
std::string_view name_of(Space space);

struct Type {
  DType dtype = DType::int32;
  uint8_t lanes = 1;  // 0 for a pointer
  Space space = Space::global;

  constexpr Type() = default;
  constexpr Type(DType dtype, int lanes = 1)  // NOLINT(google-explicit-constructor)
      : dtype(dtype), lanes(static_cast<uint8_t>(lanes)) {}

  // Pointers are untyped, and their arithmetic is in bytes.
  static constexpr Type pointer(Space space) {
    Type type(DType::uint8, 0);
    type.space = space;
    return type;
  }

  // Reads "float16", "float32x4" or "shared pointer"; throws CompileError.
  static Type parse(std::string_view name);

  bool is_pointer() const { return lanes == 0; }
  bool is_scalar() const { return lanes == 1; }
  bool is_vector() const { return lanes > 1; }
  bool is_bool() const { return is_scalar() && dtype == DType::boolean; }
  bool is_integer() const { return is_scalar() && ww::is_integer(dtype) && !is_storage_only(); }
  bool is_float() const { return is_scalar() && ww::is_float(dtype); }
  // Floats narrower than 16 bits, and 4-bit integers, are stored and converted but have no
  // arithmetic.
  bool is_storage_only() const { return bits_of(dtype) < (ww::is_float(dtype) ? 16 : 8); }
  bool has_4_bit_integers() const { return dtype == DType::int4 || dtype == DType::uint4; }
  int bits() const;
  int bytes() const { return (bits() + 7) / 8; }

  bool operator==(const Type&) const = default;
};

constexpr Type kBool{DType::boolean};
constexpr Type kInt32{DType::int32};
constexpr Type kInt64{DType::int64};
constexpr Type kUInt32{DType::uint32};
constexpr Type kUInt64{DType::uint64};
constexpr Type kFloat32{DType::float32};

// The unsigned type, or vector of words, that moves `bytes` at once: 1, 2, 4, 8 or 16.
Type raw_type(int bytes);

std::string to_string(Type type);

}  // namespace ww::compiler
