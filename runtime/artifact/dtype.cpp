#include "runtime/artifact/dtype.h"

#include <array>

namespace ww {
namespace {

struct Row {
  std::string_view name;
  int bits;
};

// In the order of DType.
constexpr auto kRows = std::to_array<Row>({
    {"bool", 8},        {"int4", 4},           {"int8", 8},          {"int16", 16},
    {"int32", 32},      {"int64", 64},         {"uint4", 4},         {"uint8", 8},
    {"uint16", 16},     {"uint32", 32},        {"uint64", 64},       {"float16", 16},
    {"bfloat16", 16},   {"float32", 32},       {"float64", 64},      {"float8_e4m3fn", 8},
    {"float8_e5m2", 8}, {"float8_e8m0fnu", 8}, {"float4_e2m1fn", 4},
});
static_assert(kRows.size() == static_cast<size_t>(DType::float4_e2m1fn) + 1);

}  // namespace

std::string_view name_of(DType dtype) { return kRows[static_cast<size_t>(dtype)].name; }

int bits_of(DType dtype) { return kRows[static_cast<size_t>(dtype)].bits; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace ww
