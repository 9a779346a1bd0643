// Conversions of fp8 and fp4, and exponentials and logarithms: what LLVM has no instruction for.
#include <numbers>

#include "compiler/codegen/arithmetic.h"

namespace ww::compiler {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

// Odd powers of s in log(m) = 2 * atanh(s), where s = (m - 1) / (m + 1) and |s| < 0.172.
constexpr std::array kAtanhSeries{2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3};

}  // namespace

// The hardware converts narrow formats two at a time, with the first in the low bits. Values too
// large for the format saturate.
Value* Arithmetic::narrow(Type to, Value* value) const {
  const std::string_view text =
      to.dtype == DType::float8_e4m3fn ? "cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;"
      : to.dtype == DType::float8_e5m2
          ? "cvt.rn.satfinite.e5m2x2.f32 $0, $2, $1;"
          : "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, $2, $1; cvt.u16.u8 $0, pair; }";
  const Type from(DType::float32, to.lanes);
  Value* result = llvm::Constant::getNullValue(type_of(to));
  const bool is_native = to.dtype != DType::float4_e2m1fn || target_.has(Feature::fp4);
  for (unsigned i = 0; i < to.lanes; i += is_native ? 2 : 1) {
    Value* codes = is_native ? ptx(ir_.getInt16Ty(), text,
                                   std::array{lane(from, value, i), lane(from, value, i + 1)})
                             : encode_fp4(lane(from, value, i));
    result = ir_.CreateOr(
        ir_.CreateShl(ir_.CreateZExtOrTrunc(codes, type_of(to)), uint64_t{i} * bits_of(to.dtype)),
        result);
  }
  return result;
}

Value* Arithmetic::widen(Type from, Value* value) const {
  const bool is_scale = from.dtype == DType::float8_e8m0fnu;
  const std::string_view text =
      is_scale                             ? "cvt.rn.bf16x2.ue8m0x2 $0, $1;"
      : from.dtype == DType::float8_e4m3fn ? "cvt.rn.f16x2.e4m3x2 $0, $1;"
      : from.dtype == DType::float8_e5m2
          ? "cvt.rn.f16x2.e5m2x2 $0, $1;"
          : "{ .reg .b8 pair; cvt.u8.u16 pair, $1; cvt.rn.f16x2.e2m1x2 $0, pair; }";
  const Type halves(is_scale ? DType::bfloat16 : DType::float16, 2);
  const bool is_native =
      (!is_scale && from.dtype != DType::float4_e2m1fn) || target_.has(Feature::fp4);
  std::vector<Value*> lanes;
  for (unsigned i = 0; i < from.lanes; ++i) {
    if (!is_native) {
      Value* bits = ir_.CreateLShr(value, uint64_t{i} * bits_of(from.dtype));
      lanes.push_back(decode(from.dtype, ir_.CreateZExtOrTrunc(bits, ir_.getInt32Ty())));
      continue;
    }
    Value* bits = ir_.CreateLShr(value, uint64_t{i / 2} * 2 * bits_of(from.dtype));
    Value* pair =
        ptx(ir_.getInt32Ty(), text, std::array{ir_.CreateZExtOrTrunc(bits, ir_.getInt16Ty())});
    lanes.push_back(
        ir_.CreateFPExt(lane(halves, reinterpret(halves, pair), i % 2), ir_.getFloatTy()));
  }
  return vector({DType::float32, from.lanes}, lanes);
}

// What Blackwell's conversion gives, for the targets that lack it. Along the magnitudes of fp4, the
// code is min(2x, x + 2, x / 2 + 4, 7), and adding 2^23 rounds that to the nearest even.
Value* Arithmetic::encode_fp4(Value* x) const {
  const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  Value* magnitude = ir_.CreateUnaryIntrinsic(Intrinsic::fabs, x);
  Value* code = number(0x1p23 + 7);
  for (const auto& [slope, start] : {std::pair(2.0, 0), std::pair(1.0, 2), std::pair(0.5, 4)}) {
    code = ir_.CreateMinNum(code, ir_.CreateFMA(magnitude, number(slope), number(0x1p23 + start)));
  }
  Value* sign = ir_.CreateAnd(ir_.CreateLShr(ir_.CreateBitCast(x, ir_.getInt32Ty()), 28), 8);
  sign = ir_.CreateSelect(ir_.CreateFCmpUNO(x, x), ir_.getInt32(0), sign);
  return ir_.CreateOr(sign, ir_.CreateAnd(ir_.CreateBitCast(code, ir_.getInt32Ty()), 7));
}

// The fp4 or e8m0 in the low bits of a word, by moving its fields to where float32 has them.
Value* Arithmetic::decode(DType dtype, Value* code) const {
  if (dtype == DType::float4_e2m1fn) {
    Value* bits = ir_.CreateOr(ir_.CreateShl(ir_.CreateAnd(code, 8), 28),
                               ir_.CreateShl(ir_.CreateAnd(code, 7), 22));
    return ir_.CreateFMul(ir_.CreateBitCast(bits, ir_.getFloatTy()),
                          llvm::ConstantFP::get(ir_.getFloatTy(), 0x1p126));
  }
  // The least code is a subnormal and the greatest is NaN: each takes a bit of the fraction.
  Value* is_extreme = ir_.CreateIsNull(ir_.CreateAnd(ir_.CreateAdd(code, ir_.getInt32(1)), 0xFE));
  Value* bits = ir_.CreateOr(ir_.CreateShl(ir_.CreateAnd(code, 0xFF), 23),
                             ir_.CreateSelect(is_extreme, ir_.getInt32(1 << 22), ir_.getInt32(0)));
  return ir_.CreateBitCast(bits, ir_.getFloatTy());
}

// Within 2 ulp over the whole range, subnormals included.
Value* Arithmetic::exp2(Value* x) const {
  return ptx(x->getType(), "ex2.approx.f32 $0, $1;", std::array{x});
}

// Rounding x * log2(e) would cost |x| ulps, so what it loses corrects the result to first order.
Value* Arithmetic::exp(Value* x) const {
  const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  constexpr auto kLog2e = static_cast<float>(std::numbers::log2e);
  Value* power = ir_.CreateFMul(x, number(kLog2e));
  Value* lost = ir_.CreateFMA(x, number(std::numbers::log2e - kLog2e),
                              ir_.CreateFMA(x, number(kLog2e), ir_.CreateFNeg(power)));
  Value* rough = exp2(power);
  Value* corrected =
      ir_.CreateFMul(rough, ir_.CreateFMA(lost, number(std::numbers::ln2), number(1)));
  Value* is_in_range = ir_.CreateFCmpOLT(ir_.CreateUnaryIntrinsic(Intrinsic::fabs, x), number(128));
  return ir_.CreateSelect(is_in_range, corrected, rough);
}

// lg2.approx has a small absolute error, which near 1 is a large relative one; a series serves
// there.
Value* Arithmetic::logarithm(Value* x, bool is_natural) const {
  const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  Value* is_tiny = ir_.CreateFCmpOLT(x, number(0x1p-126));
  Value* bits = ir_.CreateBitCast(ir_.CreateSelect(is_tiny, ir_.CreateFMul(x, number(0x1p23)), x),
                                  ir_.getInt32Ty());
  constexpr int kRootHalf = 0x3F3504F3;
  Value* exponent = ir_.CreateAShr(ir_.CreateSub(bits, ir_.getInt32(kRootHalf)), 23);
  Value* m = ir_.CreateBitCast(ir_.CreateSub(bits, ir_.CreateShl(exponent, 23)), x->getType());
  Value* whole = ir_.CreateFSub(ir_.CreateSIToFP(exponent, x->getType()),
                                ir_.CreateSelect(is_tiny, number(23), number(0)));

  Value* s = ir_.CreateFDiv(ir_.CreateFSub(m, number(1)), ir_.CreateFAdd(m, number(1)));
  Value* squared = ir_.CreateFMul(s, s);
  Value* series = number(0);
  for (const double coefficient : kAtanhSeries) {
    series = ir_.CreateFMA(series, squared, number(coefficient));
  }
  Value* fraction = ir_.CreateFMA(ir_.CreateFMul(series, squared), s, ir_.CreateFAdd(s, s));
  Value* result = is_natural ? ir_.CreateFMA(whole, number(std::numbers::ln2), fraction)
                             : ir_.CreateFMA(fraction, number(std::numbers::log2e), whole);
  Value* is_ordinary =
      ir_.CreateAnd(ir_.CreateFCmpOGT(x, number(0)),
                    ir_.CreateFCmpOLT(x, llvm::ConstantFP::getInfinity(x->getType())));
  return ir_.CreateSelect(is_ordinary, result,
                          ptx(x->getType(), "lg2.approx.f32 $0, $1;", std::array{x}));
}

}  // namespace ww::compiler
