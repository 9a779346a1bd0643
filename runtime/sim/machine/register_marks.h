#pragma once

#include <vector>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// What the checker knows about each register of a warp, apart from its value.
//
// Compilers compute freely on registers that were never written, so such a value is followed, and
// reported only once it reaches memory or an accumulator. They also copy registers that an
// asynchronous operation has yet to write, so a copy inherits that mark instead of tripping it.
class RegisterMarks {
 public:
  struct Mark {
    Lanes undefined = kAllLanes;
    Time wgmma_writes = 0;  // the group that does
    Time wgmma_reads = 0;
    Time tmem_load = 0;
    uint32_t wgmma_fences = 0;  // how many there had been at the last ordinary write
  };

  explicit RegisterMarks(size_t slots) : marks_(slots) {}

  Mark& operator[](Operand operand) { return marks_[operand.slot]; }

  // Checks the registers that `instruction` has just used, and marks its results.
  void follow(Warp& warp, const Instruction& instruction, Lanes lanes);

  // Reports any of `lanes` in which the operand was never written. `use` completes "... is ".
  void require_defined(Warp& warp, Operand operand, Lanes lanes, std::string_view use);

 private:
  std::vector<Mark> marks_;
};

}  // namespace ww::sim
