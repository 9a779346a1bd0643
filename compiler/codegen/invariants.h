// Takes out of each loop the arithmetic that every trip repeats.
//
// ptxas does this only for innermost loops, and a wait on an mbarrier is a loop. LLVM's own pass
// costs more, takes no heed of registers, and moves loads, whose lines the simulator then loses.
#pragma once

#include <llvm/IR/Function.h>

namespace ww::compiler {

void hoist_invariants(llvm::Function& function);

}  // namespace ww::compiler
