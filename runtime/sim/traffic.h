// What a launch did to global memory, for judging it against other launches and copies.
#pragma once

#include <compare>
#include <map>
#include <vector>

#include "runtime/sim/byte_set.h"

namespace ww::sim {

// All that matters about an access to anything outside its launch.
struct Manner {
  bool reads = false;
  bool writes = false;
  bool is_strong = false;      // an atomic or a flag, for the whole GPU
  bool may_release = false;    // a strong write by a cluster that has released something
  bool before_wait = false;    // not ordered after a griddepcontrol.wait
  bool after_trigger = false;  // its CTA had let the next launch start

  auto operator<=>(const Manner&) const = default;
};

// The bytes that one line touched in one manner, by their host addresses.
struct Traffic {
  SourceLine line;
  Manner manner;
  ByteSet bytes;
};

// Gathers accesses in any order.
class TrafficLog {
 public:
  void add(Site site, Manner manner, uint64_t address, uint64_t bytes);
  [[nodiscard]] std::vector<Traffic> summary(const std::vector<SourceLine>& sites) const;

 private:
  static constexpr uint64_t kPageLines = 32;
  struct Page {
    Cells lines[kPageLines]{};  // as a template argument, Cells would lose its alignment
  };

  std::map<std::pair<Site, Manner>, std::map<uint64_t, Page>> pages_;
  Footprint footprint_;  // to spare each access an allocation
};

}  // namespace ww::sim
