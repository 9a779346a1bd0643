// What a kernel's names and expressions are in LLVM, and its reads and writes of memory.
#pragma once

#include <unordered_map>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/codegen.h"
#include "compiler/codegen/flow.h"
#include "compiler/codegen/line_table.h"

namespace ww::compiler {

class Values {
 public:
  // Gives `function` a prologue, and leaves `ir` after it.
  Values(const Kernel& kernel, const Entry& entry, llvm::Function& function, llvm::IRBuilder<>& ir,
         const Arithmetic& arithmetic, LineTable& lines, Locals& locals, Flow& flow);

  llvm::Value* operator()(const Expr& expr);
  void bind(const Expr& variable, llvm::Value* value) { bound_[variable.get()] = value; }
  void bind(const Buffer& buffer, llvm::Value* address) { bound_[buffer.get()] = address; }

  llvm::Value* load(const Buffer& buffer, const Expr& index, Type type, const Location& location);
  void store(const Buffer& buffer, const Expr& index, Type type, llvm::Value* value);
  // Into a local array, at a place that need not be an element's.
  void store_bytes(const Buffer& array, int64_t offset, llvm::Value* value);
  llvm::AllocaInst* stack_bytes(int64_t count);

 private:
  llvm::Value* special_value(Special which);
  llvm::Value* read_special(Special which);
  llvm::Value* bit_in_byte(const Expr& index);
  llvm::Value* applied(Type type, const Apply& operation);
  llvm::Value* chosen(const Expr& condition, const Expr& a, const Expr& b);
  llvm::Value* pointer(const Buffer& buffer, const Expr& index);

  const Kernel& kernel_;
  llvm::IRBuilder<>& ir_;
  const Arithmetic& arithmetic_;
  LineTable& lines_;
  Locals& locals_;
  Flow& flow_;
  llvm::BasicBlock* prologue_;
  std::unordered_map<const void*, llvm::Value*> bound_;  // variables, and the addresses of buffers
  std::unordered_map<Special, llvm::Value*> specials_;
};

}  // namespace ww::compiler
