// Reads or rewrites a kernel's statements in order, with an Analyzer that knows what holds at each.
#pragma once

#include <functional>

#include "compiler/analysis/analyzer.h"

namespace ww::compiler {

class Context {
 public:
  // Decides what becomes of a statement, by calling `emit` or `visit` any number of times.
  using Change = std::function<void(const Stmt&, Context&)>;

  // The kernel's body, changed.
  static Block rewrite(const Kernel& kernel, Change change);

  // Shows `visit` each statement, parents first, with what holds just before it.
  using Visit = std::function<void(const Stmt&, const Analyzer&)>;
  static void walk(const Kernel& kernel, const Visit& visit);

  const Analyzer& known() const { return known_; }
  void learn(const Buffer& scalar, const Facts& facts) { known_.bind(scalar, facts); }

  // What `ask()` gives where `condition` is true, or false.
  template <class Ask>
  auto assuming(const Expr& condition, bool holds, Ask ask) {
    const size_t mark = known_.mark();
    known_.assume(condition, holds);
    auto answer = ask();
    known_.return_to(mark);
    return answer;
  }

  // Keeps `stmt`, once the statements within it have been changed in their turn.
  void emit(const Stmt& stmt);
  // Changes `block`'s statements as though they stood here.
  void visit(const Block& block);

 private:
  Context(const Kernel& kernel, Change change) : known_(kernel), change_(std::move(change)) {}
  Block nested(const Block& block, const Expr& condition, bool holds);

  Analyzer known_;
  Change change_;
  Block output_;
};

}  // namespace ww::compiler
