// What LLVM sees only as calls: instructions, as inline assembly, and the driver's two functions.
#pragma once

#include "compiler/codegen/values.h"
#include "compiler/target/ptx_template.h"

namespace ww::compiler {

class Calls {
 public:
  Calls(llvm::IRBuilder<>& ir, const Arithmetic& arithmetic, Values& values)
      : ir_(ir), arithmetic_(arithmetic), value_(values) {}

  // Gives the result of `call`, if it has one, and then the assembly's outputs.
  std::vector<llvm::Value*> assemble(const Call& call, const InlineAssembly& assembly) const;

  void print(const Call& call) const;
  void fail(const std::string& message, const Location& location) const;

 private:
  llvm::Value* input(const InlineAssembly& assembly, const InlineAssembly::Input& given) const;
  llvm::Value* joined(Type type, std::span<llvm::Value* const> parts) const;
  llvm::Value* as(Type to, Type from, llvm::Value* bits) const;
  llvm::Value* text(const std::string& characters) const;
  void call_driver(const char* name, llvm::Type* result,
                   llvm::ArrayRef<llvm::Value*> arguments) const;

  llvm::IRBuilder<>& ir_;
  const Arithmetic& arithmetic_;
  Values& value_;
};

}  // namespace ww::compiler
