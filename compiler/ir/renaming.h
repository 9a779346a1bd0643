// Replaces variables and buffers wherever they are used or bound.
#pragma once

#include <unordered_map>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

class Renaming {
 public:
  void replace(const Expr& variable, Expr value) { variables_[variable.get()] = std::move(value); }
  void replace(const Buffer& buffer, Buffer other) { buffers_[buffer] = std::move(other); }

  Expr operator()(const Expr& expr) const;
  // A buffer whose shape or strides change is replaced from then on.
  Buffer operator()(const Buffer& buffer);
  Stmt operator()(const Stmt& stmt);
  Block operator()(const Block& block);

  // To all but its parameters.
  void apply_to(Kernel& kernel);

  // `block`, with new variables and views for those that it binds, so that it can stand within
  // the original.
  Block copy_of(const Block& block);

 private:
  Buffer replacement(const Buffer& buffer) const;

  std::unordered_map<const ExprNode*, Expr> variables_;
  std::unordered_map<Buffer, Buffer> buffers_;
};

}  // namespace ww::compiler
