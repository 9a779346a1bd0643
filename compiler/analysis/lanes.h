// Where the lanes of a warp may disagree, and where they meet.
#pragma once

#include <unordered_set>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

// Which values may differ between the lanes of a warp that runs `body`. The variables and scalars
// that come from outside it are taken to be the same in all.
class Variance {
 public:
  explicit Variance(const Block& body);

  bool varies(const Expr& expr) const;
  // Whether lanes may take different paths through `stmt`, or leave it at different times.
  bool diverges(const Stmt& stmt) const;

 private:
  void learn(const Block& block, bool is_divergent, const StmtNode* loop);

  std::unordered_set<const void*> varying_;  // variables, scalars, and loops with a divergent exit
  std::unordered_set<const void*> moving_;   // views whose addresses vary
};

// Whether `stmt` is an instruction that a warp must execute as one.
bool is_collective(const Stmt& stmt);
// Whether `stmt` is an instruction that waits for every lane of the warp.
bool converges(const Stmt& stmt);

// Whether `body` has a `jump` that leaves it, and so is not for a loop within it.
bool jumps_out(const Block& body, Jump jump);

}  // namespace ww::compiler
