// What the simulator must be told of the source, as comments that name registers. To LLVM they are
// assembly that touches no memory, and to ptxas nothing. runtime/sim/isa/notes.cpp reads them.
#pragma once

#include "compiler/analysis/unwritten.h"
#include "compiler/codegen/values.h"

namespace ww::compiler {

class Notes {
 public:
  Notes(const Block& body, llvm::IRBuilder<>& ir, Locals& locals, Values& values)
      : unwritten_(find_unwritten(body)), ir_(ir), locals_(locals), value_(values) {}

  void index(const Call& note);

  // `array` has just been made. What may be read of it unwritten gets a stand-in, where LLVM
  // would otherwise put whatever value suits it.
  void unwritten(const Buffer& array);

 private:
  void stand_in_for(const Buffer& array, const std::vector<bool>& bytes);

  std::unordered_map<Buffer, Unwritten> unwritten_;
  llvm::IRBuilder<>& ir_;
  Locals& locals_;
  Values& value_;
};

// Puts a note wherever a stand-in is used. This waits until LLVM has done simplifying, so that the
// notes change none of its choices.
void replace_stand_ins(llvm::Module& module);

}  // namespace ww::compiler
