// The loads of a pipelined loop, and what it takes to start one for a later round.
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

struct AheadLoad {
  size_t position = 0;  // in the loop's body
  Stmt stmt;
  Block preparation;  // the statements of the body that it needs, which change nothing

  const TileOp& op() const { return *stmt.as<TileOp>(); }
  const Buffer& tile() const { return region_of(op(), "dst").buffer; }
  const Region& source() const { return region_of(op(), "src"); }
};

// Those that can run ahead. Each of the others gets a warning that says why it cannot.
std::vector<AheadLoad> loads_ahead(const For& loop, const Analyzer& known, Kernel& kernel);

// A round of a loop whose bounds read no memory: `steps` after the one at `index`.
class Round {
 public:
  Round(const For& loop, Expr index, Expr steps)
      : loop_(loop), index_(std::move(index)), steps_(std::move(steps)) {}

  Expr exists() const;
  // Writes what `load` needs in this round, and gives its operation.
  TileOp prepare(const AheadLoad& load, Builder& code) const;

 private:
  const For& loop_;
  Expr index_;
  Expr steps_;
};

}  // namespace ww::compiler
