// The passes of LLVM's that we run. Ours have unrolled and folded already, and ptxas optimises
// again, so few of them are worth their time.
#pragma once

#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>

namespace ww::compiler {

void run_middle_end(llvm::Module& module, const llvm::TargetMachine& machine);
void run_back_end(llvm::Module& module, llvm::TargetMachine& machine, llvm::raw_pwrite_stream& ptx);

}  // namespace ww::compiler
