// The bit fields in which tensor-core instructions are told of their operands.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/artifact/dtype.h"

namespace ww::compiler {

enum class TensorCore : uint8_t { wgmma, tcgen05 };

// How a matrix lies in shared memory, apart from its address. Offsets are in bytes.
struct MatrixStrides {
  int row_bytes = 16;  // the swizzle's width; 16 is none
  int64_t leading_offset = 16;
  int64_t stride_offset = 16;
  bool is_mn_major = false;
};

// A shared-memory descriptor whose address field, the low 14 bits, is zero.
uint64_t matrix_descriptor(TensorCore core, const MatrixStrides& strides);

struct MmaDescription {
  int m = 0;  // for a CTA pair, the total
  int n = 0;
  DType a = DType::float16;
  DType b = DType::float16;
  bool a_is_mn_major = false;
  bool b_is_mn_major = false;
  bool is_packed_fp4 = false;
  std::optional<DType> scales;
};

// Where a block-scaled instruction's descriptor names the first byte of a cell of scales.
constexpr int kScaleByteOfAShift = 29;
constexpr int kScaleByteOfBShift = 4;

// tcgen05.mma's instruction descriptor, for a float32 accumulator and scales from byte 0 on.
uint32_t instruction_descriptor(const MmaDescription& shape);

}  // namespace ww::compiler
