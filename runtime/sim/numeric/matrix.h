// The arithmetic of the tensor cores.
//
// One instruction is a product only 8 to 128 deep, added to an accumulator that lives in registers
// or tensor memory. A BLAS would spend longer repacking that accumulator than multiplying, so these
// kernels update it where it lies, 32 lanes at a time. Sums run in order of k, in float32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/sim/lanes.h"

namespace ww::sim {

enum class Element : uint8_t { f16, bf16, tf32, e4m3, e5m2, e3m2, e2m3, e2m1, s8, u8 };

constexpr bool is_integer(Element element) { return element >= Element::s8; }
constexpr bool is_sub_byte(Element element) {
  return element >= Element::e3m2 && element <= Element::e2m1;
}

// The bytes that one takes in an operand. Elements narrower than a byte are unpacked first.
constexpr int bytes_of(Element element) {
  if (element == Element::tf32) return 4;
  return element == Element::f16 || element == Element::bf16 ? 2 : 1;
}

// Converts `out.size()` consecutive elements, a multiple of 8, exactly.
void widen(Element element, const std::byte* in, std::span<float> out);

// A view of an operand: `rows` is M for A and N for B.
struct Matrix {
  const float* values = nullptr;
  int rows = 0;
  int depth = 0;  // a multiple of 4
  int row_stride = 0;
  int depth_stride = 0;

  [[nodiscard]] float at(int row, int k) const {
    return values[row * row_stride + k * depth_stride];
  }
  [[nodiscard]] Matrix slice(int first_row, int count) const {
    return {values + ptrdiff_t{first_row} * row_stride, count, depth, row_stride, depth_stride};
  }
};

constexpr int kMaxDepth = 128;
constexpr int kMaxColumns = 256;

// The accumulator as tensor memory holds it: `d[n * column_stride + m] += A[m, :] · B[n, :]`.
// A has a multiple of 32 rows, and B a multiple of 2.
void multiply_into_columns(const Matrix& a, const Matrix& b, float* d, int column_stride);

// The accumulator as mma.sync and wgmma hold it. Each 16 rows of A belong to one warp, which has
// N / 2 registers; `registers` lists them warp by warp. Register j of lane 4g + q is
// D[g + 8 * (j / 2 % 2), 8 * (j / 4) + 2q + j % 2]. The depth is at most 32.
void multiply_into_fragments(const Matrix& a, const Matrix& b,
                             std::span<std::byte* const> registers);

}  // namespace ww::sim
