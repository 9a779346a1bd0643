// Turns a call and its row's template into inline assembly, in LLVM's notation.
#pragma once

#include "compiler/target/instruction.h"

namespace ww::compiler {

struct InlineAssembly {
  // One 32-bit register of a span.
  struct Word {
    Buffer array;
    int64_t element = 0;
    Type type;
    bool operator==(const Word&) const = default;
  };
  // An input is a value, a register, or the old contents of `outputs[i]`, tied to it.
  using Input = std::variant<Expr, Word, size_t>;

  std::string text;
  // In the text, these are numbered from $0: the parts of the result, then these, then the
  // inputs.
  std::vector<Word> outputs;
  std::vector<Input> inputs;
  bool is_pure = false;
};

InlineAssembly expand_template(const Call& call);
// Calls without results, none of which reads what another writes unless it updates it too.
InlineAssembly expand_templates(std::span<const Stmt> calls);

}  // namespace ww::compiler
