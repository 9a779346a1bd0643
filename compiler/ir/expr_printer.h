// The printer's lower half: names and expressions.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

class ExprPrinter {
 public:
  // Gives a variable or buffer a Python name that nothing else has had. One that was never declared
  // prints with the author's name.
  const std::string& declare(const void* node, std::string_view wanted);

  std::string print(const Expr& expr) const { return print(expr, 0); }
  // An extent of 1 prints as an index, which drops the dimension, unless it is to be kept.
  std::string print(const Region& region, bool keeps_units = false) const;
  std::string print(const Argument& argument) const;
  const std::string& name(const Buffer& buffer) const;
  std::string joined(const Exprs& exprs) const;
  std::string tuple(const Exprs& exprs) const;

  // The name that a launch value prints as.
  static std::string_view name(Special special);

 private:
  std::string print(const Expr& expr, int context) const;
  std::string print_apply(const Expr& expr, const Apply& apply, int context) const;
  std::string print_load(const Expr& expr, const Load& load) const;

  std::unordered_map<const void*, std::string> names_;
  std::unordered_map<std::string, int> next_suffix_;
  std::unordered_set<std::string> taken_;
};

// A Python string literal.
std::string quoted(std::string_view text);

}  // namespace ww::compiler
