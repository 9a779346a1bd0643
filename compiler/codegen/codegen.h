// From a lowered kernel to PTX. Nothing outside this folder includes LLVM.
#pragma once

#include "compiler/ir/stmt.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// What the PTX entry is called, and what it takes: tensors, and the variables and launch values
// that the host supplies.
struct Entry {
  std::string name;
  std::vector<std::variant<Buffer, Expr>> arguments;
};

enum class Output : uint8_t { ptx, llvm };

struct Code {
  std::string text;
  std::vector<Location> sites;  // what the last field of each `.loc` counts, from 1
};

Code generate(const Kernel& kernel, const Entry& entry, const Target& target, Output output);

}  // namespace ww::compiler
