// The compiler's front door.
#pragma once

#include <chrono>

#include "compiler/codegen/codegen.h"
#include "runtime/artifact/artifact.h"

namespace ww::compiler {

struct Compilation {
  Artifact artifact;
  std::vector<Warning> warnings;
  std::chrono::duration<double> time_in_passes{};
  std::chrono::duration<double> time_in_llvm{};
};

// Whether `target` has the units that the kernel's instructions and tile operations are written
// for.
bool suits(const Kernel& kernel, const Target& target);

// Throws CompileError. With Output::llvm, the artifact holds LLVM IR in place of PTX.
Compilation compile(const Kernel& kernel, const Target& target, Output output = Output::ptx);

}  // namespace ww::compiler
