#pragma once

#include <optional>
#include <vector>

#include "runtime/sim/machine/loops.h"

namespace ww::sim {

// Names a loop that a warp can never leave, long before the instruction budget would. Now and then
// it takes a digest of what decides the loop's exits, and looks for it again on the next few trips.
class LoopWatch {
 public:
  // `lanes` jump back. Faults if they will do so for ever.
  void go_round(Warp& warp, Lanes lanes, uint32_t jump, uint32_t target);

  [[nodiscard]] bool is_watching() const { return !laps_.empty(); }
  // The instruction in hand has loaded from these memories, in which something may be written.
  void note_load(uint32_t instruction, bool global, bool shared, bool local);

 private:
  // A jump back that the warp has taken, in a loop that it has not left since.
  struct Lap {
    const Loop* loop;
    uint32_t jump;
    uint64_t trips = 0;
    uint64_t next_digest = 4;  // the trip on which to take one
    uint64_t last_look = 0;    // the last on which to look for it
    std::optional<uint64_t> digest;
  };

  std::vector<Lap> laps_;
};

// Of every register of the warp.
uint64_t digest_of_registers(const Warp& warp);

}  // namespace ww::sim
