// Basic blocks, kept in the order of the source so that the PTX reads like it.
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace ww::compiler {

inline llvm::BasicBlock* new_block(llvm::IRBuilder<>& ir) {
  return llvm::BasicBlock::Create(ir.getContext(), "", ir.GetInsertBlock()->getParent());
}

inline void continue_in(llvm::IRBuilder<>& ir, llvm::BasicBlock* block) {
  block->moveAfter(ir.GetInsertBlock());
  ir.SetInsertPoint(block);
}

// Each of the two functions builds an arm.
inline void branch(llvm::IRBuilder<>& ir, llvm::Value* test, llvm::function_ref<void()> then,
                   llvm::function_ref<void()> otherwise) {
  const std::array arms{new_block(ir), new_block(ir)};
  llvm::BasicBlock* join = new_block(ir);
  ir.CreateCondBr(test, arms[0], arms[1]);
  for (llvm::BasicBlock* arm : arms) {
    continue_in(ir, arm);
    (arm == arms[0] ? then : otherwise)();
    ir.CreateBr(join);
  }
  continue_in(ir, join);
}

}  // namespace ww::compiler
