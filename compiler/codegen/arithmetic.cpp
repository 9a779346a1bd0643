#include "compiler/codegen/arithmetic.h"

#include <llvm/IR/InlineAsm.h>

namespace ww::compiler {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

unsigned address_space(Space space) {
  switch (space) {
    case Space::global: return 1;
    case Space::shared: return 3;
    case Space::cluster: return 7;
    default: return 0;  // LLVM makes allocas and by-value parameters generic
  }
}

// The quotient and the remainder. Were the remainder written as a - quotient * b, InstCombine would
// freeze `a` to fold it, which takes quadratic time along a chain of them.
std::pair<Value*, Value*> truncating_division(llvm::IRBuilder<>& ir, bool is_signed, Value* a,
                                              Value* b) {
  if (!is_signed) return {ir.CreateUDiv(a, b), ir.CreateURem(a, b)};
  // LLVM leaves the least value divided by -1 undefined, where ours wraps.
  Value* negates = ir.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(b->getType()));
  Value* divisor = ir.CreateSelect(negates, llvm::ConstantInt::get(b->getType(), 1), b);
  Value* quotient = ir.CreateSDiv(a, divisor);
  return {ir.CreateSelect(negates, ir.CreateNeg(a), quotient), ir.CreateSRem(a, divisor)};
}

}  // namespace

llvm::Type* Arithmetic::type_of(Type type) const {
  if (type.is_pointer()) return ir_.getPtrTy(address_space(type.space));
  if (type.is_storage_only()) return ir_.getIntNTy(type.bits());
  if (type.is_vector()) return llvm::FixedVectorType::get(type_of(type.dtype), type.lanes);
  switch (type.dtype) {
    case DType::boolean: return ir_.getInt1Ty();
    case DType::float16: return ir_.getHalfTy();
    case DType::bfloat16: return ir_.getBFloatTy();
    case DType::float32: return ir_.getFloatTy();
    case DType::float64: return ir_.getDoubleTy();
    default: return ir_.getIntNTy(type.bits());
  }
}

char Arithmetic::constraint(const llvm::Type* type) {
  if (type->isFloatTy()) return 'f';
  const unsigned bits = type->getScalarSizeInBits();
  return bits == 1 ? 'b' : bits == 16 ? 'h' : bits == 32 ? 'r' : 'l';
}

Value* Arithmetic::ptx(llvm::Type* result, std::string_view text,
                       std::span<Value* const> inputs) const {
  std::string constraints{'=', constraint(result)};
  std::vector<llvm::Type*> types;
  for (const Value* input : inputs) {
    types.push_back(input->getType());
    constraints += {',', constraint(input->getType())};
  }
  auto* assembly =
      llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text, constraints, false);
  llvm::CallInst* call = ir_.CreateCall(assembly, {inputs.data(), inputs.size()});
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

Value* Arithmetic::apply(Op op, Type result, Type from, std::span<Value* const> operands) const {
  Value* a = operands.front();
  Value* b = operands.back();
  switch (op) {
    case Op::logical_and: return ir_.CreateLogicalAnd(a, b);
    case Op::logical_or: return ir_.CreateLogicalOr(a, b);
    case Op::logical_not: return ir_.CreateNot(a);
    case Op::select: return ir_.CreateSelect(a, operands[1], b);
    case Op::cast: return convert(result, from, a);
    case Op::reinterpret: return reinterpret(result, a);
    case Op::vector: return vector(result, operands);
    case Op::extract: return lane(from, a, llvm::cast<llvm::ConstantInt>(b)->getZExtValue());
    case Op::offset: return ir_.CreatePtrAdd(a, b);
    default:
      return is_float(from.dtype) ? on_floats(op, from, operands) : on_integers(op, from, a, b);
  }
}

Value* Arithmetic::on_integers(Op op, Type type, Value* a, Value* b) const {
  const bool has_sign = is_signed(type.dtype);
  const auto number = [&](int value) { return llvm::ConstantInt::get(a->getType(), value); };
  const int width = bits_of(type.dtype);
  // LLVM's shifts are undefined from the width on, where ours run out of bits.
  const auto or_zero = [&](Value* shifted) {
    return ir_.CreateSelect(ir_.CreateICmpULT(b, number(width)), shifted, number(0));
  };
  switch (op) {
    case Op::add: return ir_.CreateAdd(a, b);
    case Op::subtract: return ir_.CreateSub(a, b);
    case Op::multiply: return ir_.CreateMul(a, b);
    case Op::min:
      return ir_.CreateBinaryIntrinsic(has_sign ? Intrinsic::smin : Intrinsic::umin, a, b);
    case Op::max:
      return ir_.CreateBinaryIntrinsic(has_sign ? Intrinsic::smax : Intrinsic::umax, a, b);
    case Op::bit_and: return ir_.CreateAnd(a, b);
    case Op::bit_or: return ir_.CreateOr(a, b);
    case Op::bit_xor: return ir_.CreateXor(a, b);
    case Op::bit_not: return ir_.CreateNot(a);
    case Op::negate: return ir_.CreateNeg(a);
    case Op::abs:
      return has_sign ? ir_.CreateBinaryIntrinsic(Intrinsic::abs, a, ir_.getFalse()) : a;
    case Op::shift_left: return or_zero(ir_.CreateShl(a, b));
    case Op::shift_right:
      if (!has_sign) return or_zero(ir_.CreateLShr(a, b));
      return ir_.CreateAShr(a, ir_.CreateBinaryIntrinsic(Intrinsic::umin, b, number(width - 1)));
    case Op::equal: return ir_.CreateICmpEQ(a, b);
    case Op::not_equal: return ir_.CreateICmpNE(a, b);
    case Op::less: return has_sign ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
    case Op::less_equal: return has_sign ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
    default: return divide(op, has_sign, a, b);
  }
}

Value* Arithmetic::divide(Op op, bool is_signed, Value* a, Value* b) const {
  llvm::Type* type = a->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(b);
      known != nullptr && is_signed && !known->isNegative() && known->getValue().isPowerOf2()) {
    if (op == Op::floor_div) return ir_.CreateAShr(a, known->getValue().logBase2());
    if (op == Op::floor_mod) return ir_.CreateAnd(a, known->getValue() - 1);
  }
  const auto [quotient, rest] = truncating_division(ir_, is_signed, a, b);
  if (op == Op::trunc_div || (op == Op::floor_div && !is_signed)) return quotient;
  if (op == Op::trunc_mod || (op == Op::floor_mod && !is_signed)) return rest;

  // The quotient was rounded toward zero, which is upward where it is negative.
  Value* is_inexact = ir_.CreateICmpNE(rest, zero);
  Value* is_negative = ir_.CreateICmpSLT(is_signed ? ir_.CreateXor(rest, b) : zero, zero);
  if (op == Op::ceil_div) {
    return ir_.CreateAdd(
        quotient, ir_.CreateZExt(ir_.CreateAnd(is_inexact, ir_.CreateNot(is_negative)), type));
  }
  Value* rounded_up = ir_.CreateAnd(is_inexact, is_negative);
  if (op == Op::floor_div) return ir_.CreateSub(quotient, ir_.CreateZExt(rounded_up, type));
  return ir_.CreateSelect(rounded_up, ir_.CreateAdd(rest, b), rest);
}

Value* Arithmetic::on_floats(Op op, Type type, std::span<Value* const> operands) const {
  Value* a = operands.front();
  Value* b = operands.back();
  switch (op) {
    case Op::add: return ir_.CreateFAdd(a, b);
    case Op::subtract: return ir_.CreateFSub(a, b);
    case Op::multiply: return ir_.CreateFMul(a, b);
    case Op::divide: return ir_.CreateFDiv(a, b);
    case Op::negate: return ir_.CreateFNeg(a);
    case Op::min: return ir_.CreateBinaryIntrinsic(Intrinsic::minimumnum, a, b);
    case Op::max: return ir_.CreateBinaryIntrinsic(Intrinsic::maximumnum, a, b);
    case Op::abs: return ir_.CreateUnaryIntrinsic(Intrinsic::fabs, a);
    case Op::sqrt: return ir_.CreateUnaryIntrinsic(Intrinsic::sqrt, a);
    case Op::floor: return ir_.CreateUnaryIntrinsic(Intrinsic::floor, a);
    case Op::ceil: return ir_.CreateUnaryIntrinsic(Intrinsic::ceil, a);
    case Op::round: return ir_.CreateUnaryIntrinsic(Intrinsic::roundeven, a);
    case Op::fma: return ir_.CreateFMA(a, operands[1], b);
    case Op::equal: return ir_.CreateFCmpOEQ(a, b);
    case Op::not_equal: return ir_.CreateFCmpUNE(a, b);
    case Op::less: return ir_.CreateFCmpOLT(a, b);
    case Op::less_equal: return ir_.CreateFCmpOLE(a, b);
    default: break;
  }
  const Type working = type.dtype == DType::float64 ? type.dtype : kFloat32;
  std::vector<Value*> lanes;
  for (unsigned i = 0; i < type.lanes; ++i) {
    Value* x = convert(working, type.dtype, lane(type, a, i));
    Value* y = op == Op::exp ? exp(x) : op == Op::exp2 ? exp2(x) : logarithm(x, op == Op::log);
    lanes.push_back(convert(type.dtype, working, y));
  }
  return vector(type, lanes);
}

Value* Arithmetic::convert(Type to, Type from, Value* value) const {
  if (to == from) return value;
  if (to.has_4_bit_integers()) return pack(to, value);
  if (from.has_4_bit_integers()) return unpack(to, from, value);
  if (to.is_storage_only()) return narrow(to, value);
  if (from.is_storage_only()) return widen(from, value);
  llvm::Type* type = type_of(to);
  const bool has_sign = is_signed(from.dtype);
  if (!is_float(from.dtype)) {
    if (!is_float(to.dtype)) return ir_.CreateIntCast(value, type, has_sign);
    return has_sign ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
  }
  if (!is_float(to.dtype)) return truncate(to, from, value);
  if (from.dtype == DType::bfloat16 && to.dtype == DType::float32 && from.lanes % 2 == 0) {
    // By cvt, the upper of a pair takes two instructions.
    Value* const pairs =
        ir_.CreateBitCast(value, llvm::FixedVectorType::get(ir_.getInt32Ty(), from.lanes / 2));
    llvm::SmallVector<int> order;
    for (int i = 0; i < from.lanes; ++i) order.push_back(i / 2 + i % 2 * (from.lanes / 2));
    return ir_.CreateBitCast(
        ir_.CreateShuffleVector(ir_.CreateShl(pairs, 16), ir_.CreateAnd(pairs, 0xffff0000), order),
        type);
  }
  if (to.bits() == from.bits()) value = ir_.CreateFPExt(value, type_of({DType::float32, to.lanes}));
  return ir_.CreateFPCast(value, type);
}

// The hardware saturates, where LLVM would fold its own conversion to any number.
Value* Arithmetic::truncate(Type to, Type from, Value* value) const {
  const Type working = from.dtype == DType::float64 ? from.dtype : kFloat32;
  const int bits = bits_of(to.dtype);
  const std::string text = fmt::format("cvt.rzi.{}{}.f{} $0, $1;", is_signed(to.dtype) ? 's' : 'u',
                                       bits, working.bits());
  std::vector<Value*> lanes;
  for (unsigned i = 0; i < to.lanes; ++i) {
    Value* x = convert(working, from.dtype, lane(from, value, i));
    Value* whole = ptx(ir_.getIntNTy(std::max(bits, 16)), text, {&x, 1});
    lanes.push_back(ir_.CreateTrunc(whole, type_of(to.dtype)));
  }
  return vector(to, lanes);
}

Value* Arithmetic::reinterpret(Type to, Value* value) const {
  if (value->getType()->isPointerTy()) {
    value = ir_.CreatePtrToInt(value, to.is_pointer() ? ir_.getInt64Ty() : type_of(to));
  }
  return to.is_pointer() ? ir_.CreateIntToPtr(value, type_of(to))
                         : ir_.CreateBitCast(value, type_of(to));
}

Value* Arithmetic::vector(Type type, std::span<Value* const> lanes) const {
  if (type.is_scalar()) return lanes[0];
  llvm::Type* whole = type_of(type);
  Value* result =
      type.is_storage_only() ? llvm::Constant::getNullValue(whole) : llvm::PoisonValue::get(whole);
  for (size_t i = 0; i < lanes.size(); ++i) {
    result =
        type.is_storage_only()
            ? ir_.CreateOr(ir_.CreateShl(ir_.CreateZExt(lanes[i], whole), i * bits_of(type.dtype)),
                           result)
            : ir_.CreateInsertElement(result, lanes[i], i);
  }
  return result;
}

Value* Arithmetic::lane(Type type, Value* vector, unsigned index) const {
  if (type.is_scalar()) return vector;
  if (!type.is_storage_only()) return ir_.CreateExtractElement(vector, index);
  return ir_.CreateTrunc(ir_.CreateLShr(vector, uint64_t{index} * bits_of(type.dtype)),
                         type_of(type.dtype));
}

}  // namespace ww::compiler
