// Chooses which thread holds each element of each tile value.
//
// A step is a statement that goes over the elements of some shape, such as a loop, a copy or a
// reduction, and it has one spread. Each of its tiles follows some of its dimensions, and costs
// nothing if it has that part of the spread. Spreads flow from tiles to steps and back, in an order
// that depends on nothing but the kernel:
//
//   1. from the layouts that the author gave, and then from what the tensor cores need;
//   2. from a step to its smaller tiles: the vectors that it broadcasts, or reduces to;
//   3. from the largest step that is left, which takes the spread that suits its memory.
//
// Where two flows meet, the later gives way, and a copy converts between them.
#pragma once

#include <deque>
#include <unordered_map>

#include "compiler/values/tile_values.h"

namespace ww::compiler {

struct Step {
  struct Operand {
    Buffer tile;
    Axes axes;
    bool reads = true;
    bool writes = false;
  };

  Shape shape;
  Scope scope = Scope::cta;
  std::vector<Operand> operands;
  std::optional<Spread> spread;
  std::optional<Spread> coalesced;  // for the memory that it reads or writes
};

class Layouts {
 public:
  Layouts(const Kernel& kernel, const Target& target);

  // Null if `stmt` is none.
  const Step* step_of(const Stmt& stmt) const;
  const Spread& of(const Buffer& tile) const { return tiles_.at(tile); }

 private:
  void survey(const Stmt& stmt, const Analyzer& known);
  void add(const Stmt& stmt, Step step);
  void settle(const Buffer& tile, const Spread& spread);
  void settle(Step& step, const Spread& spread);
  void flow(bool to_smaller);

  const Kernel& kernel_;
  const Target& target_;
  std::deque<Step> steps_;
  std::unordered_map<const StmtNode*, Step*> by_statement_;
  std::unordered_map<Buffer, std::vector<Step*>> users_;
  std::unordered_map<Buffer, Spread> tiles_;
  using Wishes = std::deque<std::pair<Buffer, Spread>>;
  Wishes given_;
  Wishes results_;
  Wishes lefts_;
  Wishes alike_;
  Wishes smaller_;
};

// For each dimension of `inner`, the one of `outer` that it follows. Unit dimensions are passed
// over if that makes the shapes alike, and otherwise they broadcast as in NumPy.
Axes axes_within(const Shape& inner, const Shape& outer);

// A region's extents, which are constants.
Shape extents_of(const Region& region, const Analyzer& known = {});

}  // namespace ww::compiler
