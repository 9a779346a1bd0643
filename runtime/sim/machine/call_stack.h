#pragma once

#include <compare>
#include <vector>

#include "runtime/sim/machine/register_marks.h"

namespace ww::sim {

// A call instruction, with the caller's side of what is passed.
struct CallSite {
  uint32_t pc = 0;
  uint32_t caller = 0;  // one of Program::functions
  std::vector<Passed> arguments, results;
};

// The calls that each lane of a warp is within. Their frames lie one after another in its local
// memory, the kernel's first.
class CallStack {
 public:
  // Each passes its values and moves the frame, but leaves the jump to the warp.
  void call(Warp& warp, Lanes lanes, const CallSite& site, const Function& callee);
  // The lanes must be within the same calls.
  const CallSite& finish(Warp& warp, Lanes lanes);

  // For an instruction in a library's function: the site of the author's call, if there is one.
  [[nodiscard]] Site authors_site(const Program& program, int lane, const Instruction& at) const;

  // Orders two lanes as if every call were inlined.
  [[nodiscard]] std::strong_ordering compare(int lane, uint32_t pc, int other_lane,
                                             uint32_t other_pc) const;

  // The offset past the lane's last frame, and all that alloca has taken.
  [[nodiscard]] uint32_t top(const Warp& warp, int lane) const;
  // Faults if the stack would be too large.
  void set_top(Warp& warp, int lane, uint64_t top);

 private:
  struct Saved {
    uint64_t value;
    Undefined undefined;
  };

  struct Frame {
    const CallSite* site;
    const Function* callee;
    uint32_t callers_base, callers_top;
    std::vector<Saved> callers_registers;  // if it is recursive
  };

  PerLane<std::vector<Frame>> frames_;
  PerLane<uint32_t> past_kernel_{};  // the bytes in use after its frame
};

}  // namespace ww::sim
