#include <cmath>
#include <vector>

#include "runtime/sim/numeric/float_format.h"
#include "runtime/sim/numeric/matrix.h"
#include "tests/cpp/catch.h"

namespace ww::sim {
namespace {

TEST_CASE("Between two neighbours of a format, each rounding mode picks the one it should") {
  for (const FloatFormat format : {kF16, kBf16, kE5m2, kE4m3, kE3m2, kE2m3, kE2m1}) {
    int wrong = 0;
    for (uint32_t low = 0; low < format.largest(); ++low) {
      const uint32_t high = low + 1;
      const double middle = (decode(format, low) + decode(format, high)) / 2;
      wrong += encode(format, decode(format, low), Rounding::up) != low;
      wrong += encode(format, middle) != (low % 2 == 0 ? low : high);
      wrong += encode(format, std::nextafter(middle, 0.0)) != low;
      wrong += encode(format, middle, Rounding::nearest_away) != high;
      wrong += encode(format, middle, Rounding::toward_zero) != low;
      wrong += encode(format, -middle, Rounding::down) != (high | format.sign());
      wrong += encode(format, -middle, Rounding::up) != (low | format.sign());
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("The quick widening of a half agrees with the general one") {
  int wrong = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits)
    wrong += encode(kF32, widen_f16(bits)) != encode(kF32, decode(kF16, bits));
  CHECK(wrong == 0);
}

TEST_CASE("The quick narrowing of a float agrees with the general one") {
  int wrong = 0;
  // Every tie of every format has a low word of twelve zeroes.
  for (uint64_t high = 0; high <= UINT32_MAX; high += 0x1000)
    for (const uint32_t low : {0, 1, 0xFFF}) {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(high + low));
      wrong += narrow<kF16>(value) != encode(kF16, value);
      wrong += narrow<kBf16>(value) != encode(kBf16, value);
      wrong += narrow<kE4m3, true>(value) != encode(kE4m3, value, Rounding::nearest_even, true);
      wrong += narrow<kE5m2, true>(value) != encode(kE5m2, value, Rounding::nearest_even, true);
    }
  CHECK(wrong == 0);
}

TEST_CASE("Both matrix kernels give the plain product, for every N") {
  constexpr int kRows = 64;
  constexpr int kDepth = 16;
  std::vector<float> values(size_t{kMaxColumns} * kDepth);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 11) - 5;

  for (int n = 8; n <= kMaxColumns; n += 8) {
    const Matrix a{values.data(), kRows, kDepth, kDepth, 1};
    const Matrix b{values.data(), n, kDepth, 1, n};
    std::vector<float> columns(static_cast<size_t>(kRows) * n, 1);
    std::vector<PerLane<float>> fragments(columns.size() / kWarpSize);
    std::vector<std::byte*> registers;
    for (auto& fragment : fragments) {
      fragment.fill(1);
      registers.push_back(reinterpret_cast<std::byte*>(fragment.data()));
    }
    multiply_into_columns(a, b, columns.data(), kRows);
    multiply_into_fragments(a, b, registers);

    int wrong = 0;
    for (int row = 0; row < kRows; ++row)
      for (int column = 0; column < n; ++column) {
        float sum = 1;
        for (int k = 0; k < kDepth; ++k) sum += a.at(row, k) * b.at(column, k);
        const int j = column / 8 * 4 + row / 8 % 2 * 2 + column % 2;
        wrong += columns[column * kRows + row] != sum;
        wrong += fragments[row / 16 * (n / 2) + j][row % 8 * 4 + column % 8 / 2] != sum;
      }
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace ww::sim
