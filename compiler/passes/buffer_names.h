// Where the author's buffers lie, and which of them each line uses, for the simulator's reports and
// pictures.
#pragma once

#include <unordered_map>

#include "compiler/analysis/analyzer.h"
#include "compiler/passes/passes.h"
#include "runtime/artifact/artifact.h"

namespace ww::compiler {

class BufferNames {
 public:
  // An Observer's body. Each memory's buffers are noted as soon as they have their places, while
  // they still have their shapes.
  void observe(const Pass& pass, const Kernel& kernel);

  // Adds what was noted to `names`, whose sites are these.
  void add_to(SourceNames& names, std::span<const Location> sites) &&;

 private:
  using Numbers = std::vector<int>;  // of SourceNames::buffers

  // The buffers that a pointer or a view may lie in.
  struct Origin {
    Numbers buffers;
    bool is_known = true;    // it lies in no other
    bool may_stray = false;  // in shared memory, nothing else keeps it within them
  };

  void note_tensor_memory(const Kernel& kernel);
  void note_other_memories(const Kernel& kernel);
  void note_view(const View& view, const Analyzer& known);
  void note_uses(const Stmt& stmt);
  Origin origin_of(const Expr& pointer) const;
  int add(SourceNames::Buffer buffer);
  static void merge(Origin& origin, const Origin& more);

  SourceNames names_;
  std::unordered_map<const void*, Origin> origins_;  // of buffers and of pointer variables
  std::unordered_map<Buffer, int> ranges_;           // of shared memory
  std::unordered_map<Location, Origin> uses_;
};

}  // namespace ww::compiler
