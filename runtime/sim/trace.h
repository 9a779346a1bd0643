// What the warps of one cluster did, in order: the stuff of a timeline.
//
// Steps number the beginnings and ends of activities as this run met them. They are an order, and
// no measure of time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/sim/check/report.h"

namespace ww::sim {

enum class Activity : uint8_t { wait, signal, load, store, mma, tmem_load, tmem_store };

class Trace {
 public:
  struct Entry {
    Activity activity;
    Witness who;
    std::string subject;  // the barrier or the buffers
    uint32_t begin = 0;
    std::optional<uint32_t> end;
  };

  // An operation that lasts until `finish` is told of `end`, or of a later time on its timeline.
  // Those that one line issues towards one end make one entry.
  void start(Activity activity, const Witness& who, std::string subject, Event end);
  void finish(Event end);

  // An instruction that is over at once. Repeats of it make one entry.
  void note(Activity activity, const Witness& who, std::string subject);

  // A wait lasts until `pass`, or until its warp does something else.
  void wait(const Witness& who, std::string subject);
  void pass(const Witness& who);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  // Null once the trace is full.
  Entry* add(Activity activity, const Witness& who, std::string subject);
  Entry* latest_of(const Witness& who);

  std::vector<Entry> entries_;
  std::map<uint16_t, size_t> latest_;                      // by warp
  std::multimap<std::pair<Timeline, Time>, size_t> open_;  // by end
  uint32_t steps_ = 0;
};

}  // namespace ww::sim
