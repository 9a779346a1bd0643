#include "compiler/codegen/values.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

// In the order of Special.
constexpr std::array kSpecialRegisters{
    Intrinsic::nvvm_read_ptx_sreg_tid_x,           Intrinsic::nvvm_read_ptx_sreg_tid_y,
    Intrinsic::nvvm_read_ptx_sreg_tid_z,           Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
    Intrinsic::nvvm_read_ptx_sreg_ctaid_y,         Intrinsic::nvvm_read_ptx_sreg_ctaid_z,
    Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_x, Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_y,
    Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_z, Intrinsic::nvvm_read_ptx_sreg_clusterid_x,
    Intrinsic::nvvm_read_ptx_sreg_clusterid_y,     Intrinsic::nvvm_read_ptx_sreg_clusterid_z};

// Whether evaluating `expr` where the program would not could fault, race or be undefined.
bool is_harmless(const Expr& expr) {
  bool harmless = true;
  walk(expr, [&](const Expr& node) {
    const auto* read = node.as<Load>();
    const auto* operation = node.as<Apply>();
    if (read != nullptr) {
      harmless &= read->buffer->space == Space::local && read->indices[0].constant();
    }
    if (operation != nullptr && is_division(operation->op)) {
      harmless &= operation->operands[1].constant() > 0;
    }
  });
  return harmless;
}

llvm::Align alignment(const Buffer& buffer, Type type) {
  return llvm::Align(
      std::min(type.bytes(), buffer->space == Space::local ? buffer->element.bytes() : 16));
}

}  // namespace

Values::Values(const Kernel& kernel, const Entry& entry, llvm::Function& function,
               llvm::IRBuilder<>& ir, const Arithmetic& arithmetic, LineTable& lines,
               Locals& locals, Flow& flow)
    : kernel_(kernel),
      ir_(ir),
      arithmetic_(arithmetic),
      lines_(lines),
      locals_(locals),
      flow_(flow),
      prologue_(llvm::BasicBlock::Create(ir.getContext(), "", &function)) {
  ir_.SetInsertPoint(prologue_);
  ir_.SetCurrentDebugLocation(lines_[kernel.location]);
  for (unsigned i = 0; i < entry.arguments.size(); ++i) {
    Value* passed = function.getArg(i);
    const auto* value = std::get_if<Expr>(&entry.arguments[i]);
    if (value == nullptr) {
      bind(std::get<Buffer>(entry.arguments[i]), passed);
    } else if (const auto* which = value->as<Special>()) {
      specials_[*which] = passed;
    } else if (value->type().is_pointer()) {
      // LLVM would make a tensor map's address generic at each use, which takes a load.
      Value* address = ir_.CreatePtrToInt(passed, ir_.getInt64Ty());
      address = arithmetic_.ptx(address->getType(), "mov.b64 $0, $1;", std::array{address});
      bind(*value, ir_.CreateIntToPtr(address, passed->getType()));
    } else {
      bind(*value, value->type().is_bool() ? ir_.CreateIsNotNull(passed) : passed);
    }
  }
  auto* start = llvm::BasicBlock::Create(ir.getContext(), "", &function);
  ir_.CreateBr(start);
  ir_.SetInsertPoint(start);
}

Value* Values::operator()(const Expr& expr) {
  const Type type = expr.type();
  return std::visit(
      Overloaded{
          [&](const IntConstant& known) -> Value* {
            return llvm::ConstantInt::get(arithmetic_.type_of(type), known.value,
                                          is_signed(type.dtype));
          },
          [&](const FloatConstant& known) -> Value* {
            return llvm::ConstantFP::get(arithmetic_.type_of(type), known.value);
          },
          [&](const Variable&) { return bound_.at(expr.get()); },
          [&](Special which) { return special_value(which); },
          [&](const Apply& operation) { return applied(type, operation); },
          [&](const Load& read) { return load(read.buffer, read.indices[0], type, read.location); },
          [&](const Address& place) {
            return place.indices.empty() ? bound_.at(place.buffer.get())
                                         : pointer(place.buffer, place.indices[0]);
          },
      },
      expr->kind);
}

// Launch values are read once, in the prologue, while every lane is still present.
Value* Values::special_value(Special which) {
  if (const auto found = specials_.find(which); found != specials_.end()) return found->second;
  const llvm::IRBuilder<>::InsertPointGuard restore(ir_);
  ir_.SetInsertPoint(prologue_->getTerminator());
  ir_.SetCurrentDebugLocation(lines_[kernel_.location]);
  Value* read = read_special(which);
  return specials_[which] = read;
}

Value* Values::read_special(Special which) {
  const auto& [x, y, z] = kernel_.block;
  switch (which) {
    case Special::thread_rank:
      if (y * z == 1) return special_value(Special::thread_x);
      return (*this)((special(Special::thread_z) * y + special(Special::thread_y)) * x +
                     special(Special::thread_x));
    case Special::warp_rank:
      return ir_.CreateIntrinsic(
          Intrinsic::nvvm_shfl_sync_idx_i32,
          {ir_.getInt32(~0U), (*this)(special(Special::thread_rank) / kWarpThreads),
           ir_.getInt32(0), ir_.getInt32(kWarpThreads - 1)});
    case Special::cluster_rank:
      return ir_.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_cluster_ctarank, {});
    case Special::shared_base: {
      auto* arena = new llvm::GlobalVariable(  // the module owns it
          *prologue_->getModule(), llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
          llvm::GlobalValue::ExternalLinkage, nullptr, "shared$arena", nullptr,
          llvm::GlobalValue::NotThreadLocal,
          arithmetic_.type_of(Type::pointer(Space::shared))->getPointerAddressSpace());
      arena->setAlignment(llvm::Align(kSharedAlignment));
      return arena;
    }
    default: return ir_.CreateIntrinsic(kSpecialRegisters.at(static_cast<size_t>(which)), {});
  }
}

Value* Values::applied(Type type, const Apply& operation) {
  const auto& [op, operands] = operation;
  if (is_lazy(op) && !std::all_of(operands.begin() + 1, operands.end(), is_harmless)) {
    return chosen(operands[0], op == Op::logical_or ? boolean(true) : operands[1],
                  op == Op::logical_and ? boolean(false) : operands.back());
  }
  llvm::SmallVector<Value*, 4> values;
  for (const Expr& operand : operands) values.push_back((*this)(operand));
  return arithmetic_.apply(op, type, operands[0].type(), values);
}

Value* Values::chosen(const Expr& condition, const Expr& a, const Expr& b) {
  std::vector<std::pair<Value*, llvm::BasicBlock*>> arms;
  const auto arm = [&](const Expr& expr) {
    Value* result = (*this)(expr);
    arms.emplace_back(result, ir_.GetInsertBlock());
  };
  flow_.branch((*this)(condition), [&] { arm(a); }, [&] { arm(b); });
  llvm::PHINode* either = ir_.CreatePHI(arms[0].first->getType(), 2);
  for (const auto& [result, block] : arms) either->addIncoming(result, block);
  return either;
}

Value* Values::pointer(const Buffer& buffer, const Expr& index) {
  Value* base = bound_.at(buffer.get());
  if (index.constant() == 0) return base;
  if (buffer->space == Space::local && index.constant()) {
    return ir_.CreatePtrAdd(base, ir_.getInt64(*index.constant() * buffer->element.bits() / 8));
  }
  const Type width = Type::pointer(buffer->space).bits() == 64 ? kInt64 : kInt32;
  return ir_.CreatePtrAdd(base, (*this)(bytes_in(buffer->element, cast(width, index))));
}

// Where a 4-bit element starts in its byte.
Value* Values::bit_in_byte(const Expr& index) {
  return (*this)(cast(DType::uint8, (index & 1) * 4));
}

Value* Values::load(const Buffer& buffer, const Expr& index, Type type, const Location& location) {
  if (type.bits() == 4) {
    Value* byte = load(buffer, index, DType::uint8, location);
    return ir_.CreateTrunc(ir_.CreateLShr(byte, bit_in_byte(index)), ir_.getIntNTy(4));
  }
  llvm::Type* stored = arithmetic_.type_of(type.is_bool() ? DType::uint8 : type);
  Value* value = nullptr;
  if (Value** held = locals_.find(buffer, index)) {
    value = ir_.CreateBitCast(*held, stored);
  } else {
    llvm::LoadInst* loaded =
        ir_.CreateAlignedLoad(stored, pointer(buffer, index), alignment(buffer, type));
    if (location) loaded->setDebugLoc(lines_[location]);
    value = loaded;
  }
  return type.is_bool() ? ir_.CreateIsNotNull(value) : value;
}

void Values::store(const Buffer& buffer, const Expr& index, Type type, Value* value) {
  if (type.is_bool() || type.bits() == 4) value = ir_.CreateZExt(value, ir_.getInt8Ty());
  if (type.bits() == 4) {
    Value* bit = bit_in_byte(index);
    Value* byte = load(buffer, index, DType::uint8, nullptr);
    Value* other = ir_.CreateAnd(byte, ir_.CreateLShr(ir_.getInt8(0xF0), bit));
    value = ir_.CreateOr(other, ir_.CreateShl(value, bit));
  }
  if (Value** held = locals_.find(buffer, index)) {
    *held = value;
  } else {
    ir_.CreateAlignedStore(value, pointer(buffer, index), alignment(buffer, type));
  }
}

void Values::store_bytes(const Buffer& array, int64_t offset, Value* value) {
  if (Value** held = locals_.find_byte(array, offset)) {
    *held = ir_.CreateBitCast(value, (*held)->getType());
  } else {
    ir_.CreateAlignedStore(value, ir_.CreatePtrAdd(bound_.at(array.get()), ir_.getInt64(offset)),
                           llvm::Align(1));
  }
}

llvm::AllocaInst* Values::stack_bytes(int64_t count) {
  llvm::IRBuilder<> at_entry(prologue_, prologue_->begin());
  llvm::AllocaInst* storage = at_entry.CreateAlloca(llvm::ArrayType::get(ir_.getInt8Ty(), count));
  storage->setAlignment(llvm::Align(16));
  return storage;
}

}  // namespace ww::compiler
