// A kernel builder for a front end, which learns only later what earlier code had to do.
//
// Expressions read memory when a statement uses them, but Python reads it where they are written:
//
//   pair = x[0], 1            x_1: T.let = x[0]        <- put into a gap, once `pair` is used
//   x[0] = 5           =>     x[0] = 5
//   y[0] = pair[0]            y[0] = x_1
//
// The variables that carry names out of branches and round loops go into gaps too.
#pragma once

#include <unordered_map>

#include "compiler/ir/kernel_builder.h"

namespace ww::compiler {

// A place in a kernel, to which statements can be added until the kernel is finished.
class Gap {
 public:
  // What `expr` gave at this place, for use at any later one.
  Expr value_of(const Expr& expr);

 private:
  friend class Draft;

  Block statements_;
  Location location_;                            // null until it has a place
  std::unordered_multimap<size_t, Let> values_;  // by hash
};
using GapPointer = std::shared_ptr<Gap>;

class Draft : public KernelBuilder {
 public:
  using KernelBuilder::KernelBuilder;

  // The gap that will come just before the next statement that can change memory.
  GapPointer present();
  // Comes before each such statement.
  void end_present();

  // How many statements the innermost open block has.
  size_t position() { return open_block(depth() - 1).size(); }
  // A new gap, here or at an earlier position.
  GapPointer gap(std::optional<size_t> position = {});
  // Statements made between these two are added to `gap`.
  void begin_filling(const GapPointer& gap);
  void end_filling();
  // Puts `block` at the start of `gap`.
  static void prepend(Gap& gap, const Block& block);

  Block close() override;
  Kernel finish() override;

 private:
  struct Filling {
    GapPointer gap;
    std::vector<GapPointer> presents;
    Location location;
  };

  void place(const GapPointer& gap, size_t level, size_t position);
  Block filled(const Block& block) const;

  // One for each open block, or null where nothing has been read since the last change.
  std::vector<GapPointer> presents_;
  std::vector<Filling> fillings_;
  // A gap stands in its block as a Let of a variable of its own.
  std::unordered_map<const ExprNode*, std::pair<Expr, GapPointer>> gaps_;
};

}  // namespace ww::compiler
