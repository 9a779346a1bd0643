#include "runtime/sim/numeric/matrix.h"

#include <array>
#include <cstring>

#include "runtime/sim/numeric/float_format.h"
#include "runtime/sim/numeric/host_vectors.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ww::sim {
namespace {

using Float4 = float __attribute__((vector_size(16)));
using Float8 = float __attribute__((vector_size(32)));
using Float16 = float __attribute__((vector_size(64)));

template <class T>
[[gnu::always_inline]] inline T load(const void* from, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(from) + index * sizeof(T), sizeof(T));
  return value;
}

// The host's vectors: how many accumulators its registers can hold at once, and how a factor fills
// one, whether it is the same for every lane or repeats every four.
struct Portable {
  using Vector = Float8;
  static constexpr int kColumns = 3;
  static void spread(float factor, Vector& out) {
    spread(Float4{factor, factor, factor, factor}, out);
  }
  static void spread(const Float4& quad, Vector& out) {
    out = __builtin_shufflevector(quad, quad, 0, 1, 2, 3, 0, 1, 2, 3);
  }
};

#if defined(__x86_64__)
// GCC makes several instructions of the portable forms, where one broadcast will do.
struct Avx2 : Portable {
  [[WW_AVX2]] static void spread(float factor, Vector& out) { out = _mm256_set1_ps(factor); }
  [[WW_AVX2]] static void spread(const Float4& quad, Vector& out) {
    out = _mm256_broadcast_ps(&quad);
  }
};

struct Avx512 {
  using Vector = Float16;
  static constexpr int kColumns = 8;
  [[WW_AVX512]] static void spread(float factor, Vector& out) { out = _mm512_set1_ps(factor); }
  [[WW_AVX512]] static void spread(const Float4& quad, Vector& out) {
    out = _mm512_maskz_broadcast_f32x4(0xFFFF, quad);
  }
};
#endif

// Adds `a[k][lane] * factor(column, k)` over all k to each of `Columns` 32-lane accumulators.
template <class Host, int Columns, class Accumulator, class Factor>
[[gnu::always_inline]] inline void update_block(const PerLane<float>* a, int depth, int first,
                                                Accumulator accumulator, Factor factor) {
  using Vector = typename Host::Vector;
  constexpr int kVectors = sizeof(PerLane<float>) / sizeof(Vector);
  std::array<std::byte*, Columns> places;
  std::array<std::array<Vector, kVectors>, Columns> sums;
#pragma GCC unroll 8
  for (int c = 0; c < Columns; ++c) {
    places[c] = accumulator(first + c);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[c][v] = load<Vector>(places[c], v);
  }

  for (int k = 0; k < depth; ++k) {
    std::array<Vector, Columns> factors;
#pragma GCC unroll 8
    for (int c = 0; c < Columns; ++c) Host::spread(factor(first + c, k), factors[c]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto lanes = load<Vector>(a[k].data(), v);
#pragma GCC unroll 8
      for (int c = 0; c < Columns; ++c) sums[c][v] += lanes * factors[c];
    }
  }

#pragma GCC unroll 8
  for (int c = 0; c < Columns; ++c)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Vector sum = sums[c][v];
      std::memcpy(places[c] + v * sizeof(sum), &sum, sizeof(sum));
    }
}

// `columns` is even.
template <class Host, class Accumulator, class Factor>
[[gnu::always_inline]] inline void update(const PerLane<float>* a, int depth, int columns,
                                          Accumulator accumulator, Factor factor) {
  constexpr int kMost = Host::kColumns;
  int c = 0;
  for (; columns - c > kMost + 1 || columns - c == kMost; c += kMost) {
    // Accumulators outgrow the nearest cache, and registers lie in no order that it can foresee.
    if (c + 2 * kMost <= columns)
#pragma GCC unroll 8
      for (int next = kMost; next < 2 * kMost; ++next) {
        __builtin_prefetch(accumulator(c + next), 1);
        __builtin_prefetch(accumulator(c + next) + sizeof(Float16), 1);
      }
    update_block<Host, kMost>(a, depth, c, accumulator, factor);
  }
  for (; c < columns; c += 2) update_block<Host, 2>(a, depth, c, accumulator, factor);
}

// Calls `visit(k, four rows' elements at depth k)` for every k. The rows are 1 or 2 apart.
template <class Visit>
[[gnu::always_inline]] inline void for_each_quad(const Matrix& matrix, int row, int step,
                                                 Visit visit) {
  const Matrix m = matrix;  // a copy that no store can alias
  if (m.depth_stride != 1) {
    for (int k = 0; k < m.depth; ++k) {
      const float* first = &m.values[row + k * m.depth_stride];
      const auto near = load<Float4>(first);
      visit(k,
            step == 1 ? near : __builtin_shufflevector(near, load<Float4>(first + 3), 0, 2, 5, 7));
    }
    return;
  }
  for (int k = 0; k < m.depth; k += 4) {
    const auto line = [&](int i) {
      return load<Float4>(&m.values[(row + i * step) * m.row_stride + k]);
    };
    const Float4 low01 = __builtin_shufflevector(line(0), line(1), 0, 4, 1, 5);
    const Float4 high01 = __builtin_shufflevector(line(0), line(1), 2, 6, 3, 7);
    const Float4 low23 = __builtin_shufflevector(line(2), line(3), 0, 4, 1, 5);
    const Float4 high23 = __builtin_shufflevector(line(2), line(3), 2, 6, 3, 7);
    visit(k, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
    visit(k + 1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
    visit(k + 2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
    visit(k + 3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
  }
}

struct IntoColumns {
  const Matrix &a, &b;
  float* d;
  int column_stride;

  template <class Host>
  [[gnu::always_inline]] void run() const {
    alignas(Float16) std::array<PerLane<float>, kMaxDepth> strip;
    for (int first_row = 0; first_row < a.rows; first_row += kWarpSize) {
      for (int lane = 0; lane < kWarpSize; lane += 4)
        for_each_quad(a, first_row + lane, 1, [&](int k, Float4 quad) {
          std::memcpy(&strip[k][lane], &quad, sizeof(quad));
        });
      update<Host>(
          strip.data(), a.depth, b.rows,
          [first = d + first_row, stride = ptrdiff_t{column_stride}](int n) {
            return reinterpret_cast<std::byte*>(first + n * stride);
          },
          [factors = b](int n, int k) { return factors.at(n, k); });
    }
  }
};

struct IntoFragments {
  static constexpr int kDepth = 32;

  const Matrix &a, &b;
  std::byte* const* registers;

  template <class Host>
  [[gnu::always_inline]] void run() const {
    // The lanes of one register see four columns of B, two apart, over and over. The row is longer
    // than it need be, so that a column of the table does not crowd into one set of the cache.
    std::array<std::array<Float4, kMaxColumns / 4 + 4>, kDepth> quads;
    const int count = b.rows / 4;
    for (int i = 0; i < count; ++i)
      for_each_quad(b, 8 * (i / 2) + i % 2, 2, [&](int k, Float4 quad) { quads[k][i] = quad; });

    alignas(Float16) std::array<PerLane<float>, kDepth> strip;
    const Matrix rows = a;
    for (int first_row = 0; first_row < rows.rows; first_row += 8) {
      for (int k = 0; k < rows.depth; ++k)
#pragma GCC unroll 8
        for (size_t g = 0; g < 8; ++g) {
          const Float4 same = rows.at(first_row + static_cast<int>(g), k) - Float4{};
          std::memcpy(&strip[k][4 * g], &same, sizeof(same));
        }
      std::byte* const* own = &registers[first_row / 16 * (b.rows / 2) + first_row % 16 / 4];
      update<Host>(
          strip.data(), rows.depth, count, [=](unsigned i) { return own[4 * (i / 2) + i % 2]; },
          [&](int i, int k) -> const Float4& { return quads[k][i]; });
    }
  }
};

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

[[gnu::always_inline]] inline void widen_all(Element element, const std::byte* __restrict in,
                                             float* __restrict out, size_t count) {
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

#if defined(__x86_64__)
template <class Product>
[[WW_AVX2]] void run_with_avx2(const Product& product) {
  product.template run<Avx2>();
}

template <class Product>
[[WW_AVX512]] void run_with_avx512(const Product& product) {
  product.template run<Avx512>();
}

[[WW_AVX2]] void widen_halves(const std::byte* in, std::span<float> out) {
  for (size_t i = 0; i < out.size(); i += 8)
    _mm256_storeu_ps(&out[i], _mm256_cvtph_ps(load<__m128i>(in, i / 8)));
}
#endif

template <class Product>
void run(const Product& product) {
#if defined(__x86_64__)
  if (host_has_avx512()) return run_with_avx512(product);
  if (host_has_avx2()) return run_with_avx2(product);
#endif
  product.template run<Portable>();
}

}  // namespace

void widen(Element element, const std::byte* in, std::span<float> out) {
#if defined(__x86_64__)
  if (element == Element::f16 && host_has_avx2()) return widen_halves(in, out);
#endif
  vectorized([=] { widen_all(element, in, out.data(), out.size()); })();
}

void multiply_into_columns(const Matrix& a, const Matrix& b, float* d, int column_stride) {
  run(IntoColumns{a, b, d, column_stride});
}

void multiply_into_fragments(const Matrix& a, const Matrix& b,
                             std::span<std::byte* const> registers) {
  run(IntoFragments{a, b, registers.data()});
}

}  // namespace ww::sim
