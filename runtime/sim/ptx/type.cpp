#include "runtime/sim/ptx/type.h"

#include <array>

namespace ww::sim {
namespace {

using enum Type::Kind;

constexpr auto kTypes = std::to_array<Type>({
    kPred,
    kB8,
    kB16,
    kB32,
    kB64,
    kB128,
    kFloat,
    kDouble,
    {"u8", unsigned_integer, 8},
    {"u16", unsigned_integer, 16},
    {"u32", unsigned_integer, 32},
    {"u64", unsigned_integer, 64},
    {"s8", signed_integer, 8},
    {"s16", signed_integer, 16},
    {"s32", signed_integer, 32},
    {"s64", signed_integer, 64},
    {"u16x2", unsigned_integer, 32, 2},
    {"s16x2", signed_integer, 32, 2},
    {"f16", floating, 16, 1, kF16},
    {"bf16", floating, 16, 1, kBf16},
    {"tf32", floating, 32, 1, kTf32},
    {"f16x2", floating, 32, 2, kF16},
    {"bf16x2", floating, 32, 2, kBf16},
    {"f32x2", floating, 64, 2, kF32},
    {"e4m3x2", floating, 16, 2, kE4m3},
    {"e5m2x2", floating, 16, 2, kE5m2},
    {"e3m2x2", floating, 16, 2, kE3m2},
    {"e2m3x2", floating, 16, 2, kE2m3},
    {"e2m1x2", floating, 8, 2, kE2m1},
    {"ue8m0x2", floating, 16, 2},
});

}  // namespace

std::optional<Type> parse_type(std::string_view name) {
  for (const Type& type : kTypes)
    if (type.name == name) return type;
  return std::nullopt;
}

}  // namespace ww::sim
