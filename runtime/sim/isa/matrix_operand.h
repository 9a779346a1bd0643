// The operands of wgmma and tcgen05.mma, from wherever they live to floats.
#pragma once

#include <array>
#include <vector>

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/machine/tensor_map.h"
#include "runtime/sim/numeric/matrix.h"

namespace ww::sim {

// One MMA is this deep, in bytes of each row of A and B, unless a chip after sm_100 is asked for
// more.
constexpr int kDepthBytes = 32;
constexpr int kMaxDepthBytes = 64;

// A shared-memory matrix descriptor. The two generations differ in how they spell the swizzle.
struct MatrixDescriptor {
  uint32_t start, leading_offset, stride_offset, base_row;
  Swizzle swizzle;
  // Whether `leading_offset` is instead the address at which rows go on from the end of a 128-byte
  // line, as those of 48 bytes may have to.
  bool continues = false;

  static MatrixDescriptor for_wgmma(uint64_t bits);
  static MatrixDescriptor for_tcgen05(const Warp& warp, int lane, uint64_t bits);

  // The offset of byte `byte` of row `row`, when rows are contiguous.
  [[nodiscard]] uint32_t k_major(uint32_t row, uint32_t byte) const {
    const uint32_t offset = swizzle.width == 0
                                ? 16 * (row % 8) + byte % 16 + leading_offset * (byte / 16)
                                : swizzle.width * (row % 8) + byte;
    return swizzle(start + offset + stride_offset * (row / 8), base_row);
  }

  // The same, for a row that may go on elsewhere.
  [[nodiscard]] uint32_t k_major_continued(uint32_t row, uint32_t byte) const {
    const uint32_t room = 128 - start % 128;
    if (!continues || byte < room) return k_major(row, byte);
    MatrixDescriptor rest = *this;
    rest.start = leading_offset;
    return rest.k_major(row, byte - room);
  }

  // The offset of byte `byte` of the elements at depth `k`, when those are contiguous.
  [[nodiscard]] uint32_t mn_major(uint32_t k, uint32_t byte) const {
    const uint32_t width = swizzle.width;
    if (width == 0)
      return start + byte % 16 + stride_offset * (byte / 16) + 16 * (k % 8) +
             leading_offset * (k / 8);
    const int rows_log2 = swizzle.atom == 16 ? 3 : 2;  // in one repeat of the pattern
    return swizzle(start + (byte & (width - 1)) +
                       leading_offset * (byte >> std::countr_zero(width)) +
                       width * (k & ((1U << rows_log2) - 1)) + stride_offset * (k >> rows_log2),
                   base_row);
  }
};

struct OperandForm {
  Element element = Element::f16;
  int rows = 0;
  bool mn_major = false;
  bool negated = false;
  // Elements narrower than a byte are packed 16 to a chunk and padded, unless this is set.
  bool dense_nibbles = false;
  int depth_bytes = kDepthBytes;

  [[nodiscard]] int depth() const {
    return dense_nibbles ? 2 * depth_bytes : depth_bytes / bytes_of(element);
  }
};

class MatrixOperand {
 public:
  // Returns what it read, if checks are on.
  const Footprint& read_shared(Warp& warp, Lanes lanes, const Cta& cta,
                               const MatrixDescriptor& descriptor, const OperandForm& form);

  // For operands that the caller gathers: fill `row(i)` for every row, then call `convert`.
  std::byte* row(int index, int depth_bytes = kDepthBytes) {
    return &bytes_[static_cast<size_t>(index) * depth_bytes];
  }
  void convert(const OperandForm& form);

  // The fragment of mma.sync and wgmma: register r of lane 4g + q holds four bytes of row
  // g + 8 * (r % 2), from byte 16 * (r / 2) + 4q.
  void gather_fragment(const Warp& warp, std::span<const Operand> registers, int first_row);

  void scale(int row, int first_k, int count, float factor);
  [[nodiscard]] const Matrix& matrix() const { return matrix_; }

 private:
  alignas(64) std::array<std::byte, static_cast<size_t>(kMaxColumns) * kMaxDepthBytes> bytes_{};
  alignas(64) std::array<float, static_cast<size_t>(kMaxColumns) * kMaxDepth> values_{};
  Matrix matrix_;
  Footprint footprint_;
};

// Scratch space of the calling thread, which is too large for a stack or to allocate each time.
struct MatrixScratch {
  MatrixOperand a;
  std::array<MatrixOperand, 2> b;  // one from each CTA of a pair
  std::vector<float> product;

  static MatrixScratch& mine();
};

// How a sum of products joins an accumulator cell that is not plain f32.
enum class Accumulator : uint8_t { f32, f16, s32, saturating_s32 };
uint32_t accumulate(Accumulator type, uint32_t old, float product);

// The modifiers of mma.sync and wgmma that give the types of D, A and B.
struct MmaTypes {
  Accumulator accumulator;
  Element a, b;

  explicit MmaTypes(Decoder& d);
};

// Adds A x B to the fragments of consecutive warps (see multiply_into_fragments). An f16
// accumulator has half as many registers.
void multiply_fragments(std::span<Warp* const> warps, std::span<const Operand> registers,
                        Accumulator type, const Matrix& a, const Matrix& b);

}  // namespace ww::sim
