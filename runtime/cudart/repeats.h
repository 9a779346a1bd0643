// Programs time their kernels by launching them hundreds of times. The simulator is deterministic,
// so a launch that once left memory as it found it will do so again, with the same findings, from
// the same memory. Such a launch is not simulated a second time.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "runtime/cudart/memory.h"
#include "runtime/sim/simulator.h"

namespace ww::cudart {

class Kernel;

class Repeats {
 public:
  using Outcome = std::shared_ptr<const sim::Result>;

  // Device memory must be open.
  Outcome run(const Kernel& kernel, const sim::RawLaunch& launch, const Memory& memory,
              const std::function<Outcome()>& simulate);

 private:
  using Digest = std::pair<uint64_t, uint64_t>;

  struct Entry {
    Digest launch;
    uint64_t instructions = 0;
    Digest memory;
    Outcome outcome;  // null unless it left that memory unchanged
  };

  std::deque<Entry> recent_;
};

}  // namespace ww::cudart
