// The kernel's LLVM function: its parameters and its launch bounds.
#pragma once

#include <llvm/IR/Module.h>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/codegen.h"

namespace ww::compiler {

llvm::Function& declare(const Kernel& kernel, const Entry& entry, const Arithmetic& arithmetic,
                        llvm::Module& module);

}  // namespace ww::compiler
