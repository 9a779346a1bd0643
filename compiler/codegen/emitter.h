// Writes a lowered kernel as an LLVM function.
#pragma once

#include <llvm/IR/Module.h>

#include "compiler/codegen/codegen.h"

namespace ww::compiler {

// Gives the sites that the debug locations' columns count.
std::vector<Location> emit_kernel(const Kernel& kernel, const Entry& entry, const Target& target,
                                  llvm::Module& module);

}  // namespace ww::compiler
