#pragma once

#include <vector>

#include "runtime/sim/check/report.h"
#include "runtime/sim/machine/address_map.h"

namespace ww::sim {

// Pointers that a warp has made from an index out of bounds, for an instruction that may not use
// them: a copy of no bytes, a lane that ldmatrix ignores, or the author's own PTX.
class StrayPointers {
 public:
  struct Stray {
    const void* maker;
    uint64_t address;
    Report report;  // by one lane
  };

  [[nodiscard]] bool empty() const { return strays_.empty(); }
  void add(Stray stray) { strays_.push_back(std::move(stray)); }

  void forget(const void* maker, Lanes lanes) {
    std::erase_if(strays_, [&](const Stray& stray) {
      return stray.maker == maker && (stray.report.mentions.front().witness.lanes & lanes) != 0;
    });
  }

  // Gives the report of the one that `user` follows to `address`, or null. A shared one may
  // have been made generic, or moved to a peer.
  [[nodiscard]] const Report* find(const Witness& user, uint64_t address) const {
    for (const Stray& stray : strays_) {
      const Witness& maker = stray.report.mentions.front().witness;
      if (maker.site == user.site && maker.lanes == user.lanes &&
          (stray.address == address ||
           (stray.address >> 32 == 0 && (in_window(address, kSharedWindow) || address >> 32 == 0) &&
            ((stray.address ^ address) & kSharedOffsetMask) == 0)))
        return &stray.report;
    }
    return nullptr;
  }

 private:
  std::vector<Stray> strays_;
};

}  // namespace ww::sim
