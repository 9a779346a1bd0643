// What a warp has handed to the asynchronous units, and not yet waited for.
//
// An asynchronous operation moves its data the moment it is issued; only the news of its completion
// is late. A kernel free of races cannot tell, and the checker does not need a race to strike in
// order to see it.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "runtime/sim/check/report.h"

namespace ww::sim {

using Tick = uint64_t;  // of a cluster's scheduler

// Operations that are closed into groups, which finish in order.
struct Pipe {
  Timeline timeline = 0;
  Time closed = 0;    // groups so far
  Time retired = 0;   // of those, how many the warp has waited for
  bool open = false;  // whether anything was issued since
  Site last_site = 0;
  Tick busy_until = 0;

  Event issue(Site site) {
    open = true;
    last_site = site;
    return {timeline, closed + 1};
  }

  void commit() {
    ++closed;
    open = false;
  }

  // Closes a group unless it would be empty, and returns the last one.
  Event flush() {
    if (open) commit();
    return {timeline, closed};
  }
};

// A bulk store has read its source some time before it has written its destination.
constexpr Timeline written_timeline(Timeline bulk_stores) { return bulk_stores + 1; }

struct CpAsyncGroups {
  struct Group {
    Lanes lanes;
    Time time;
  };
  Strand strand = 0;
  Time now = 1;
  std::deque<Group> groups;
  Tick busy_until = 0;
};

struct Units {
  Pipe wgmma;  // its timeline is the warpgroup's
  uint32_t wgmma_fences = 0;

  std::optional<Pipe> tmem_loads, tmem_stores;
  std::map<int, Pipe> tcgen05;  // MMAs and copies, by issuing lane
  Horizon tcgen05_fenced;       // the clock at the last fence::after_thread_sync

  std::map<int, Pipe> bulk_stores;  // by issuing lane
  std::optional<CpAsyncGroups> cp_async;
};

}  // namespace ww::sim
