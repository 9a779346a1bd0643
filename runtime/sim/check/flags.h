#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "runtime/sim/check/clock.h"

namespace ww::sim {

// The threads that can acquire a release: those of one CTA, of one cluster, or of the GPU.
struct Audience {
  Scope scope = Scope::gpu;
  ClusterId cluster = 0;
  int rank = 0;

  auto operator<=>(const Audience&) const = default;
};

// What the strong writes to each address of a memory have released, and to whom.
class Flags {
 public:
  // The counters from which threads draw tickets, to learn whether they are the last to finish.
  std::set<uint64_t> tickets;

  // Null if there is nothing.
  [[nodiscard]] const Clock* released(uint64_t address, Audience audience) const {
    const auto found = clocks_.find({address, audience});
    return found != clocks_.end() ? &found->second : nullptr;
  }
  void release(uint64_t address, Audience audience, const Clock& clock) {
    clocks_[{address, audience}].join(clock);
  }
  void forget(uint64_t address) {
    constexpr Audience kFirst{Scope::none};
    clocks_.erase(clocks_.lower_bound({address, kFirst}),
                  clocks_.lower_bound({address + 1, kFirst}));
  }

 private:
  std::map<std::pair<uint64_t, Audience>, Clock> clocks_;
};

}  // namespace ww::sim
