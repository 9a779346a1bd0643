// Our types and operations in LLVM's terms.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/ir/expr.h"
#include "compiler/target/target.h"

namespace ww::compiler {

class Arithmetic {
 public:
  Arithmetic(llvm::IRBuilder<>& ir, const Target& target) : ir_(ir), target_(target) {}

  // Formats that are only stored are integers, with all of a vector's lanes packed into one.
  llvm::Type* type_of(Type type) const;

  // `op` on operands of type `from`. The lazy operations are eager here.
  llvm::Value* apply(Op op, Type result, Type from, std::span<llvm::Value* const> operands) const;

  // Pure inline assembly with one result.
  llvm::Value* ptx(llvm::Type* result, std::string_view text,
                   std::span<llvm::Value* const> inputs) const;
  // The constraint letter for a register of this type.
  static char constraint(const llvm::Type* type);

 private:
  llvm::Value* on_integers(Op op, Type type, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* divide(Op op, bool is_signed, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* on_floats(Op op, Type type, std::span<llvm::Value* const> operands) const;
  llvm::Value* convert(Type to, Type from, llvm::Value* value) const;
  llvm::Value* truncate(Type to, Type from, llvm::Value* value) const;
  llvm::Value* reinterpret(Type to, llvm::Value* value) const;
  llvm::Value* vector(Type type, std::span<llvm::Value* const> lanes) const;
  llvm::Value* lane(Type type, llvm::Value* vector, unsigned index) const;

  // In narrow_integers.cpp.
  llvm::Value* pack(Type to, llvm::Value* words) const;
  llvm::Value* unpack(Type to, Type from, llvm::Value* value) const;
  llvm::Value* unpack_pair(DType to, bool has_sign, llvm::Value* spread) const;

  // In special_functions.cpp.
  llvm::Value* narrow(Type to, llvm::Value* value) const;
  llvm::Value* widen(Type from, llvm::Value* value) const;
  bool converts(DType dtype) const;
  llvm::Value* encode_fp4(llvm::Value* x) const;
  llvm::Value* encode_fp8(DType dtype, llvm::Value* x) const;
  llvm::Value* decode(DType dtype, llvm::Value* code) const;
  llvm::Value* exp2(llvm::Value* x) const;
  llvm::Value* exp(llvm::Value* x) const;
  llvm::Value* logarithm(llvm::Value* x, bool is_natural) const;

  llvm::IRBuilder<>& ir_;
  const Target& target_;
};

}  // namespace ww::compiler
