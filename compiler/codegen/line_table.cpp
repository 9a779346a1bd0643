#include "compiler/codegen/line_table.h"

#include <llvm/IR/Module.h>

#include <algorithm>

namespace ww::compiler {

LineTable::LineTable(llvm::Function& function, const Location& definition)
    : builder_(*function.getParent()) {
  llvm::DIFile* source = file(definition ? definition->file : "<unknown>");
  builder_.createCompileUnit(
      llvm::DISourceLanguageName(llvm::dwarf::DW_LANG_Python), source, "warpwright",
      /*isOptimized=*/true, "", 0, "", llvm::DICompileUnit::DebugDirectivesOnly);
  subprogram_ = builder_.createFunction(
      source, function.getName(), "", source, 0,
      builder_.createSubroutineType(builder_.getOrCreateTypeArray({})), 0, llvm::DINode::FlagZero,
      llvm::DISubprogram::SPFlagDefinition | llvm::DISubprogram::SPFlagOptimized);
  function.setSubprogram(subprogram_);
  function.getParent()->addModuleFlag(llvm::Module::Warning, "Debug Info Version",
                                      llvm::DEBUG_METADATA_VERSION);
}

// PTX strings have no escapes, so a path keeps only what can stand between its quotes.
llvm::DIFile* LineTable::file(const std::string& path) {
  std::string plain = path;
  std::ranges::replace_if(
      plain, [](unsigned char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; }, '?');
  return builder_.createFile(plain, "");
}

llvm::DebugLoc LineTable::operator[](const Location& location) {
  constexpr size_t kLastColumn = 0xFFFF;
  llvm::DebugLoc& place = known_[location];
  if (place) return place;
  llvm::LLVMContext& context = subprogram_->getContext();
  if (!location) return place = llvm::DILocation::get(context, 0, 0, subprogram_);
  sites_.push_back(location);
  return place = llvm::DILocation::get(
             context, location->line, sites_.size() <= kLastColumn ? sites_.size() : 0,
             builder_.createLexicalBlockFile(subprogram_, file(location->file)));
}

std::vector<Location> LineTable::finish() {
  builder_.finalize();
  return std::move(sites_);
}

}  // namespace ww::compiler
