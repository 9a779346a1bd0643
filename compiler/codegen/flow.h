// Basic blocks, and the phis that join what the registers hold on the ways into them.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/codegen/locals.h"

namespace ww::compiler {

class Flow {
 public:
  class Label {
    friend Flow;
    struct Edge {
      llvm::BasicBlock* from;
      std::vector<llvm::Value*> contents;
    };
    llvm::BasicBlock* block_ = nullptr;
    size_t in_scope_ = 0;  // registers
    std::vector<Edge> edges_;
    std::vector<std::pair<size_t, llvm::PHINode*>> carried_;  // round the loop that starts here
  };

  Flow(llvm::IRBuilder<>& ir, Locals& locals) : ir_(ir), locals_(locals) {}

  Label label() const;
  void jump(Label& to);
  llvm::Instruction* jump(llvm::Value* test, Label& yes, Label& no);

  // Goes on at `label`, once every jump to it is made. Blocks stay in the order of the source, so
  // that the PTX reads like it.
  void place(Label& label);
  // The jumps back to it, from `body` or after, may follow.
  void place_loop(Label& label, const Block& body);
  // Goes on where nothing leads, as after a `break`.
  void place_unreachable();

  // Each of the two functions builds an arm.
  void branch(llvm::Value* test, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise);

  // Once the function is whole.
  void erase_unused_phis();

 private:
  void add_edge(Label& to);
  llvm::PHINode* new_phi(llvm::Type* type);

  llvm::IRBuilder<>& ir_;
  Locals& locals_;
  std::vector<llvm::PHINode*> phis_;
};

}  // namespace ww::compiler
