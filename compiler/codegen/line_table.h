// Source locations as LLVM's debug locations, which become PTX's `.file` and `.loc`.
#pragma once

#include <llvm/IR/DIBuilder.h>

#include <unordered_map>

#include "compiler/ir/diagnostic.h"

namespace ww::compiler {

class LineTable {
 public:
  LineTable(llvm::Function& function, const Location& definition);

  // The line is the innermost frame's. The column is the site's number, so that a report can give
  // the whole chain of inline calls.
  llvm::DebugLoc operator[](const Location& location);

  std::vector<Location> finish();

 private:
  llvm::DIFile* file(const std::string& path);

  llvm::DIBuilder builder_;
  llvm::DISubprogram* subprogram_ = nullptr;
  std::unordered_map<Location, llvm::DebugLoc> known_;
  std::vector<Location> sites_;
};

}  // namespace ww::compiler
