// Checks what every pass relies on, whatever the target: each name is bound before it is used,
// jumps are in loops, roles are neighbours at the top level, and the host can work out the launch.
#pragma once

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// Both throw CompileError.
void verify(const Kernel& kernel);
void verify(const TensorMapDecl& map);

// The first part of `expr` that the host cannot evaluate, or nothing if it can evaluate it all.
Expr first_device_value(const Kernel& kernel, const Expr& expr);

// Where `tensor` stands among the kernel's parameters, if it is one.
std::optional<int> parameter_number(const Kernel& kernel, const Buffer& tensor);

}  // namespace ww::compiler
