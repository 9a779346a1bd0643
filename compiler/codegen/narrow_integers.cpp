// Conversions of 4-bit integers, of which the first is in the low bits of its byte.
#include <fmt/format.h>

#include "compiler/codegen/arithmetic.h"

namespace ww::compiler {

using llvm::Value;

Value* Arithmetic::pack(Type to, Value* words) const {
  std::vector<Value*> lanes(to.lanes);
  for (unsigned i = 0; i < to.lanes; ++i) {
    lanes[i] = ir_.CreateTrunc(lane({DType::int32, to.lanes}, words, i), type_of(to.dtype));
  }
  return vector(to, lanes);
}

// To int32, or to a 16-bit float. A word of eight floats takes 13 instructions, none a conversion.
Value* Arithmetic::unpack(Type to, Type from, Value* value) const {
  const bool has_sign = is_signed(from.dtype);
  std::vector<Value*> lanes;
  if (!is_float(to.dtype)) {
    for (unsigned i = 0; i < to.lanes; ++i) {
      lanes.push_back(ir_.CreateIntCast(lane(from, value, i), ir_.getInt32Ty(), has_sign));
    }
    return vector(to, lanes);
  }
  for (unsigned i = 0; i < to.lanes; i += 2) {
    Value* word =
        ir_.CreateZExtOrTrunc(ir_.CreateLShr(value, uint64_t{i} / 8 * 32), ir_.getInt32Ty());
    // Each half of this has one of the byte's two numbers in its low bits.
    const unsigned byte = i % 8 / 2;
    Value* spread =
        to.lanes <= 2
            ? ir_.CreateMul(word, ir_.getInt32(0x1001))
            : ptx(word->getType(), fmt::format("prmt.b32 $0, $1, $2, {:#x};", 0x400 + 0x101 * byte),
                  std::array{word, ir_.CreateLShr(word, 4)});
    Value* pair = unpack_pair(to.dtype, has_sign, spread);
    for (unsigned half = 0; half < 2; ++half) lanes.push_back(ir_.CreateExtractElement(pair, half));
  }
  lanes.resize(to.lanes);
  return vector(to, lanes);
}

// From 1,024 a float16 counts in ones, and a bfloat16 does from 128. So a number that is put in the
// low bits of that base has been added to it. Flipping the sign bit adds 8 more.
Value* Arithmetic::unpack_pair(DType to, bool has_sign, Value* spread) const {
  const uint32_t base =
      (to == DType::float16 ? 0x6400'6400 : 0x4300'4300) + (has_sign ? 0x8'0008 : 0);
  const std::string mask_then_xor = fmt::format("lop3.b32 $0, $1, 0xf000f, {:#x}, 0x6a;", base);
  Value* raised = ptx(spread->getType(), mask_then_xor, std::array{spread});
  return ir_.CreateFSub(reinterpret({to, 2}, raised), reinterpret({to, 2}, ir_.getInt32(base)));
}

}  // namespace ww::compiler
