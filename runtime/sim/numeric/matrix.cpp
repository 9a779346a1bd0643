#include "runtime/sim/numeric/matrix.h"

#include <array>
#include <cstring>

#include "runtime/sim/numeric/float_format.h"

// On x86 a function so marked is compiled twice, and the loader picks the copy that suits the CPU.
#if defined(__x86_64__) && defined(__linux__)
#define WW_VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define WW_VECTORIZED
#endif

namespace ww::sim {
namespace {

using Float4 = float __attribute__((vector_size(16)));
using Float8 = float __attribute__((vector_size(32)));
constexpr int kVectors = kWarpSize / 8;

template <class T>
[[gnu::always_inline]] inline T load(const void* from, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(from) + index * sizeof(T), sizeof(T));
  return value;
}

// A factor is the same for every lane, or repeats every four.
[[gnu::always_inline]] inline float across_lanes(float factor) { return factor; }
[[gnu::always_inline]] inline Float8 across_lanes(const Float4& factors) {
  return __builtin_shufflevector(factors, factors, 0, 1, 2, 3, 0, 1, 2, 3);
}

// Adds `a[k][lane] * factor(column, k)` over all k to each of `Columns` 32-lane accumulators. Three
// columns fill AVX2's sixteen registers.
template <int Columns, class Accumulator, class Factor>
[[gnu::always_inline]] inline void update_block(const PerLane<float>* a, int depth, int first,
                                                Accumulator accumulator, Factor factor) {
  std::array<std::array<Float8, kVectors>, Columns> sums;
#pragma GCC unroll 4
  for (int c = 0; c < Columns; ++c)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[c][v] = load<Float8>(accumulator(first + c), v);

  for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto lanes = load<Float8>(a[k].data(), v);
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) sums[c][v] += lanes * across_lanes(factor(first + c, k));
    }
  }

#pragma GCC unroll 4
  for (int c = 0; c < Columns; ++c)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Float8 sum = sums[c][v];
      std::memcpy(accumulator(first + c) + v * sizeof(sum), &sum, sizeof(sum));
    }
}

// `columns` is even.
template <class Accumulator, class Factor>
[[gnu::always_inline]] inline void update(const PerLane<float>* a, int depth, int columns,
                                          Accumulator accumulator, Factor factor) {
  int c = 0;
  for (; columns - c > 4 || columns - c == 3; c += 3)
    update_block<3>(a, depth, c, accumulator, factor);
  for (; c < columns; c += 2) update_block<2>(a, depth, c, accumulator, factor);
}

using ByteTable = std::array<float, 256>;

constexpr ByteTable table_of(FloatFormat format) {
  ByteTable table{};
  for (uint32_t code = 0; code < table.size(); ++code)
    table[code] = static_cast<float>(decode(format, code));
  return table;
}

const ByteTable& table_of(Element element) {
  static const std::array tables{table_of(kE4m3), table_of(kE5m2), table_of(kE3m2), table_of(kE2m3),
                                 table_of(kE2m1)};
  return tables.at(static_cast<int>(element) - static_cast<int>(Element::e4m3));
}

WW_VECTORIZED void widen_all(Element element, const std::byte* __restrict in, float* __restrict out,
                             size_t count) {
  switch (element) {
    case Element::f16:
      for (size_t i = 0; i < count; ++i) out[i] = widen_f16(load<uint16_t>(in, i));
      break;
    case Element::bf16:
      for (size_t i = 0; i < count; ++i) out[i] = widen_bf16(load<uint16_t>(in, i));
      break;
    case Element::tf32:
      for (size_t i = 0; i < count; ++i)
        out[i] = std::bit_cast<float>(load<uint32_t>(in, i) >> kTf32Padding << kTf32Padding);
      break;
    case Element::s8:
      for (size_t i = 0; i < count; ++i) out[i] = load<int8_t>(in, i);
      break;
    case Element::u8:
      for (size_t i = 0; i < count; ++i) out[i] = load<uint8_t>(in, i);
      break;
    default:
      const ByteTable& table = table_of(element);
      for (size_t i = 0; i < count; ++i) out[i] = table[load<uint8_t>(in, i)];
  }
}

WW_VECTORIZED void update_columns(const Matrix& a, const Matrix& b, float* d, int column_stride) {
  alignas(Float8) std::array<PerLane<float>, kMaxDepth> strip;
  const Matrix factors = b;  // a copy that no store to `d` can alias
  for (int first_row = 0; first_row < a.rows; first_row += kWarpSize) {
    for (int k = 0; k < a.depth; ++k)
      for (int lane = 0; lane < kWarpSize; ++lane) strip[k][lane] = a.at(first_row + lane, k);
    update(
        strip.data(), a.depth, b.rows,
        [=](int n) { return reinterpret_cast<std::byte*>(&d[n * column_stride + first_row]); },
        [=](int n, int k) { return factors.at(n, k); });
  }
}

WW_VECTORIZED void update_fragments(const Matrix& a, const Matrix& b, std::byte* const* registers) {
  constexpr int kDepth = 32;
  // The lanes of one register see four columns of B, two apart, over and over.
  std::array<Float4, kMaxColumns / 4 * kDepth> quads;
  const int depth = a.depth;
  const int quad_count = b.rows / 4;
  for (int quad = 0; quad < quad_count; ++quad) {
    const int n = 8 * (quad / 2) + quad % 2;
    for (int k = 0; k < depth; ++k)
      quads[quad * depth + k] = Float4{b.at(n, k), b.at(n + 2, k), b.at(n + 4, k), b.at(n + 6, k)};
  }

  alignas(Float8) std::array<PerLane<float>, kDepth> strip;
  for (int first_row = 0; first_row < a.rows; first_row += 8) {
    for (int k = 0; k < depth; ++k)
      for (int g = 0; g < 8; ++g) std::fill_n(&strip[k][4 * g], 4, a.at(first_row + g, k));
    std::byte* const* own = &registers[first_row / 16 * (b.rows / 2) + first_row % 16 / 4];
    update(
        strip.data(), depth, quad_count, [=](int quad) { return own[4 * (quad / 2) + quad % 2]; },
        [&](int quad, int k) -> const Float4& { return quads[quad * depth + k]; });
  }
}

WW_VECTORIZED void fuse(const float* a, const float* b, const float* c, float* __restrict out) {
  for (int lane = 0; lane < kWarpSize; ++lane)
    out[lane] = canonical(std::fma(a[lane], b[lane], c[lane]));
}

}  // namespace

void widen(Element element, const std::byte* in, std::span<float> out) {
  widen_all(element, in, out.data(), out.size());
}

void multiply_into_columns(const Matrix& a, const Matrix& b, float* d, int column_stride) {
  update_columns(a, b, d, column_stride);
}

void multiply_into_fragments(const Matrix& a, const Matrix& b,
                             std::span<std::byte* const> registers) {
  update_fragments(a, b, registers.data());
}

PerLane<float> fused_multiply_add(const PerLane<float>& a, const PerLane<float>& b,
                                  const PerLane<float>& c) {
  PerLane<float> result;
  fuse(a.data(), b.data(), c.data(), result.data());
  return result;
}

}  // namespace ww::sim
