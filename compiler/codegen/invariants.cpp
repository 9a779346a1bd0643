#include "compiler/codegen/invariants.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Dominators.h>

namespace ww::compiler {
namespace {

// Each value that leaves takes a register for the whole loop.
constexpr ptrdiff_t kMostValues = 24;

using Instructions = llvm::SetVector<llvm::Instruction*>;

// Those of the blocks that run on every trip, each after its operands.
Instructions invariants_of(const llvm::Loop& loop, const llvm::DominatorTree& dominators) {
  llvm::SmallVector<llvm::BasicBlock*> blocks;
  for (const auto* node = dominators[loop.getLoopLatch()]; loop.contains(node->getBlock());
       node = node->getIDom()) {
    blocks.push_back(node->getBlock());
  }
  Instructions found;
  const auto is_invariant = [&](llvm::Value* value) {
    return loop.isLoopInvariant(value) || found.contains(llvm::cast<llvm::Instruction>(value));
  };
  for (llvm::BasicBlock* block : llvm::reverse(blocks)) {
    for (llvm::Instruction& each : *block) {
      if (llvm::all_of(each.operand_values(), is_invariant) && !each.mayReadOrWriteMemory() &&
          llvm::isSafeToSpeculativelyExecute(&each)) {
        found.insert(&each);
      }
    }
  }
  return found;
}

}  // namespace

void hoist_invariants(llvm::Function& function) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  const auto outermost_first = loops.getLoopsInPreorder();
  for (const llvm::Loop* loop : llvm::reverse(outermost_first)) {
    llvm::BasicBlock* before = loop->getLoopPredecessor();
    if (before == nullptr || loop->getLoopLatch() == nullptr) continue;
    const Instructions invariants = invariants_of(*loop, dominators);
    const auto stays_live = [&](llvm::Instruction* value) {
      return llvm::any_of(value->users(), [&](llvm::User* user) {
        return !invariants.contains(llvm::cast<llvm::Instruction>(user));
      });
    };
    if (llvm::count_if(invariants, stays_live) > kMostValues) continue;
    for (llvm::Instruction* each : invariants) {
      each->moveBefore(before->getTerminator()->getIterator());
    }
  }
}

}  // namespace ww::compiler
