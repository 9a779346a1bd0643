// What decides whether a thread ever leaves a loop.
//
// That is a *slice* of the loop: its exits, whatever computes the registers that they test, and the
// branches that decide whether any of those run. If the slice's registers are as they were on an
// earlier trip, then it will go the same way for ever, whatever else the loop computes.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

struct Loop {
  std::vector<bool> body;  // by instruction
  std::vector<bool> slice;
  std::vector<Operand> registers;  // that the slice writes
  bool is_predictable = true;      // the slice only computes, branches and loads weakly
  bool mixes_lanes = false;

  // Where a weak load may find something new on a later trip, if the memory can be written at all.
  bool changes_global = false;
  bool changes_shared = false;
  bool changes_local = false;
};

// Works each loop out when it is first asked for, from any thread.
class Loops {
 public:
  explicit Loops(const Program& program) : program_(program) {}

  // The innermost that holds the jump. Its body is empty if there is none.
  const Loop& around(uint32_t jump, uint32_t target);

 private:
  const Program& program_;
  std::mutex mutex_;
  std::vector<std::vector<uint32_t>> successors_, predecessors_;
  std::map<std::pair<uint32_t, uint32_t>, Loop> loops_;
};

}  // namespace ww::sim
