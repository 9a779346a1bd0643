#include "compiler/target/descriptors.h"

#include "compiler/ir/diagnostic.h"

namespace ww::compiler {
namespace {

// Each MMA kind numbers its own input types from zero.
uint32_t format_code(DType dtype, bool is_packed_fp4) {
  switch (dtype) {
    case DType::float16:
    case DType::float8_e4m3fn: return 0;
    case DType::bfloat16:
    case DType::float8_e5m2: return 1;
    case DType::float32: return 2;
    case DType::float4_e2m1fn: return is_packed_fp4 ? 1 : 5;
    default: throw internal_error("tcgen05.mma has no format for {}", name_of(dtype));
  }
}

}  // namespace

uint64_t matrix_descriptor(TensorCore core, const MatrixStrides& strides) {
  const auto field = [](int64_t bytes) { return (static_cast<uint64_t>(bytes) >> 4) & 0x3FFF; };
  const int width = strides.row_bytes;
  const uint64_t swizzle = width == 128 ? 1 : width == 64 ? 2 : width == 32 ? 3 : 0;
  const uint64_t version = core == TensorCore::tcgen05 ? 1 : 0;
  return field(strides.leading_offset) << 16 | field(strides.stride_offset) << 32 | version << 46 |
         swizzle << 62;
}

uint32_t instruction_descriptor(const MmaDescription& shape) {
  constexpr uint32_t kFloat32Accumulator = 1;
  // A block-scaled product always accumulates in float32, and has other uses for that field.
  const uint32_t types = shape.scales ? uint32_t{shape.scales == DType::float8_e8m0fnu} << 23
                                      : kFloat32Accumulator << 4;
  return types | format_code(shape.a, shape.is_packed_fp4) << 7 |
         format_code(shape.b, shape.is_packed_fp4) << 10 | uint32_t{shape.a_is_mn_major} << 15 |
         uint32_t{shape.b_is_mn_major} << 16 | static_cast<uint32_t>(shape.n >> 3) << 17 |
         static_cast<uint32_t>(shape.m >> 4) << 24;
}

}  // namespace ww::compiler
