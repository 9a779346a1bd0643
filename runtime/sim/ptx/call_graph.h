#pragma once

#include <set>
#include <vector>

#include "runtime/sim/ptx/syntax.h"

namespace ww::sim::ptx {

using Names = std::set<std::string_view>;

void add_names(const Term& term, Names& names);

// A kernel and the functions that it can call. Through a pointer, it can call any whose address the
// module takes.
class CallGraph {
 public:
  struct Node {
    const Function* function;
    bool is_named = false;  // a chain of direct calls leads to it
    bool is_recursive = false;
    std::vector<size_t> callers;  // at any remove, but for those that it calls in turn
  };

  CallGraph(const Module& module, const Function& kernel);

  // The kernel is the first, and each comes after its callers.
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  // Those in any of their operands.
  [[nodiscard]] const Names& names() const { return names_; }

 private:
  std::vector<Node> nodes_;
  Names names_;
};

}  // namespace ww::sim::ptx
