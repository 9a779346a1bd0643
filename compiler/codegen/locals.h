// Local buffers as LLVM's values, which is several times quicker than having it promote memory.
//
// A buffer is held so if it is only ever reached in pieces of one size, at constant places. Any
// other is left in memory, for LLVM to split.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/codegen/arithmetic.h"
#include "compiler/ir/stmt.h"

namespace ww::compiler {

class Locals {
 public:
  // Each branch copies the contents, so an array that could never fit a thread's registers stays
  // out.
  static constexpr int64_t kMostBytes = 16 << 10;

  Locals(const Block& body, const Arithmetic& arithmetic);

  // These say whether the buffer is held here.
  bool bind(const Allocate& made);
  bool bind(const View& view);

  // The register that starts at this element, or null if the buffer is in memory.
  llvm::Value** find(const Buffer& buffer, const Expr& index);

  // The same by a byte of an allocation, and the type of its registers if it is held here.
  llvm::Value** find_byte(const Buffer& allocation, int64_t offset);
  std::optional<Type> piece_of(const Buffer& allocation) const;

  // What each register in scope holds, the outermost first.
  const std::vector<llvm::Value*>& contents() const { return contents_; }
  void restore(std::vector<llvm::Value*> contents);

  // The positions in `contents` of all that `block` may write.
  std::vector<size_t> written_in(const Block& block) const;

 private:
  struct Array {
    int64_t bits = 0;
    std::optional<Type> piece;
    bool is_in_memory = false;
    size_t first = 0;  // among the contents
  };
  struct Place {
    const BufferNode* root = nullptr;
    int64_t bit = 0;
  };

  std::optional<Place> place_of(const Buffer& buffer, const Expr& index) const;
  void survey(const Stmt& stmt);
  void note_access(const Buffer& buffer, const Expr& index, Type type);

  const Arithmetic& arithmetic_;
  llvm::DenseMap<const BufferNode*, Array> arrays_;  // allocations
  llvm::DenseMap<const BufferNode*, Place> places_;  // of those, and of their views
  std::vector<llvm::Value*> contents_;
  std::vector<const BufferNode*> owners_;  // of each of the contents
};

}  // namespace ww::compiler
