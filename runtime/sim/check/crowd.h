#pragma once

#include <functional>
#include <vector>

#include "runtime/sim/check/access.h"

namespace ww::sim {

// An access, with the cells of one line for which it still matters.
struct Record {
  Cells cells;
  Access access;
};

// Many accesses of one kind to one line: reads, or atomics of one scope. A write may race with any
// of them, so none is forgotten while it could be the only one to show that. They are kept out of
// the way of the accesses that cannot conflict with them.
struct Crowd {
  // Whether every access still to come stands alike to all those for which this is true.
  using IsSettled = std::function<bool(const Access&)>;

  Access first;
  Scope spread = Scope::cta;  // the narrowest that holds them all
  Cells cells = 0;            // of them all
  std::vector<Record> records;
  size_t size_when_thinned = 0;

  [[nodiscard]] bool suits(const Access& access) const {
    return access.path == first.path && access.writes == first.writes &&
           access.has_strength_of(first);
  }

  // Whenever the crowd has doubled, drops the records that others speak for.
  void thin_out(const IsSettled& is_settled);
};

}  // namespace ww::sim
