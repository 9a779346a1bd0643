// The oldest version of PTX in which a kernel can be written, so that old drivers load it.
#pragma once

#include <llvm/IR/Module.h>

#include "compiler/ir/stmt.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// As 87 for 8.7. `module` holds the kernel's instructions as inline assembly.
int ptx_version_for(const Kernel& kernel, const llvm::Module& module, const Target& target);

}  // namespace ww::compiler
