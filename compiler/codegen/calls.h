// What LLVM sees only as calls: instructions, as inline assembly, and the driver's two functions.
#pragma once

#include <functional>

#include "compiler/codegen/arithmetic.h"
#include "compiler/target/ptx_template.h"

namespace ww::compiler {

class Calls {
 public:
  using Evaluate = std::function<llvm::Value*(const Expr&)>;

  Calls(llvm::IRBuilder<>& ir, const Arithmetic& arithmetic, Evaluate evaluate)
      : ir_(ir), arithmetic_(arithmetic), evaluate_(std::move(evaluate)) {}

  // Gives the result of `call`, if it has one, and then the assembly's outputs.
  std::vector<llvm::Value*> assemble(const Call& call, const InlineAssembly& assembly) const;

  // `scratch` has 8 bytes for each of the call's values.
  void print(const Call& call, llvm::Value* scratch) const;
  void fail(const std::string& message, const Location& location) const;

 private:
  llvm::Value* input(const InlineAssembly& assembly, const InlineAssembly::Input& given) const;
  llvm::Value* as(Type to, Type from, llvm::Value* bits) const;
  llvm::Value* text(const std::string& characters) const;
  void call_driver(const char* name, llvm::Type* result,
                   llvm::ArrayRef<llvm::Value*> arguments) const;

  llvm::IRBuilder<>& ir_;
  const Arithmetic& arithmetic_;
  Evaluate evaluate_;
};

}  // namespace ww::compiler
