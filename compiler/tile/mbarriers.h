// The mbarriers that the compiler makes for itself. They are declared at the start of a kernel and
// last as long as it does, so code that runs again finds them in whatever phase it left them.
#pragma once

#include "compiler/ir/builder.h"

namespace ww::compiler {

// `count` barriers for each group of threads, which expect `arrivals`. The group's first thread
// initialises them, so the group must meet before it uses them.
class Barriers {
 public:
  Barriers(Builder& setup, const std::string& name, int64_t count, Scope scope,
           const Kernel& kernel, const Expr& arrivals);

  Expr at(const Expr& index) const;

 private:
  Buffer buffer_;
  Expr first_;
};

// A thread's place in a ring of `stages`: which is next, and the parity of the laps so far.
class Turn {
 public:
  Turn(Builder& setup, const std::string& name, int64_t stages);

  Expr stage() const;
  Expr phase() const;
  // Of the turn before this one.
  Expr last_stage() const;
  Expr last_phase() const;
  // The stage that is `steps` on, which is less than a lap.
  Expr stage_after(const Expr& steps) const;

  void advance(Builder& code) const;

 private:
  int64_t stages_;
  Buffer stage_;
  Buffer phase_;
};

}  // namespace ww::compiler
