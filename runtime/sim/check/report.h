// Findings in the form that the machine makes them: by number, before names are looked up.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/sim/check/clock.h"
#include "runtime/sim/finding.h"

namespace ww::sim {

struct Options;

using Site = uint32_t;  // an index into Program::sites
constexpr Site kNoSite = UINT32_MAX;

// Who executed which line.
struct Witness {
  ClusterId cluster = 0;
  Site site = 0;
  Lanes lanes = 0;
  uint16_t warp = 0;  // within the cluster
};

struct Mention {
  Witness witness;
  std::string action;
  Touch touch = Touch::none;
};

struct Report {
  Rule rule;
  std::string message;
  std::vector<Mention> mentions;
  std::vector<std::string> notes;
  std::string fix;
};

// Thrown by a fault that hardware would not survive either. It cannot be ignored.
struct Fault {
  Report report;
};

// Keeps one report for each rule and pair of lines.
class Reports {
 public:
  explicit Reports(const Options& options) : options_(options) {}

  void add(Report report);
  void stop(Fault fault);
  // Moves over what `other` has gathered since the last time.
  void absorb(Reports& other);

  [[nodiscard]] bool should_stop() const { return should_stop_; }
  [[nodiscard]] const std::vector<Report>& all() const { return reports_; }

 private:
  bool is_new(const Report& report);

  const Options& options_;
  std::vector<Report> reports_;
  std::set<std::tuple<Rule, Site, Site>> seen_;
  bool should_stop_ = false;
};

}  // namespace ww::sim
