// Which local buffers a thread may read before it has written them.
#pragma once

#include <unordered_map>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

struct Unwritten {
  std::vector<bool> bytes;    // those that may be read so
  bool is_addressed = false;  // at a run-time index or through a pointer, and so stays in memory
};

// By allocation, for a body whose buffers are flat. It errs towards "may": a loop may make no trip,
// and nothing is known of any condition.
std::unordered_map<Buffer, Unwritten> find_unwritten(const Block& body);

}  // namespace ww::compiler
