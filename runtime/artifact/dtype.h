// The element types that tensors, buffers and expressions share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ww {

enum class DType : uint8_t {
  boolean,
  int4,
  int8,
  int16,
  int32,
  int64,
  uint4,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  float8_e8m0fnu,
  float4_e2m1fn,
};

// The name that NumPy, ml_dtypes and torch give it.
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// Its width in memory: a boolean takes a byte.
int bits_of(DType dtype);

constexpr bool is_signed(DType dtype) { return dtype >= DType::int4 && dtype <= DType::int64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint4 && dtype <= DType::uint64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }
constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }

}  // namespace ww
