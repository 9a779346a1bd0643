// The line to `warpwright sanitize`: settings come in by the environment, and findings go out by a
// pipe, one JSON object to a line. The command turns return addresses into source lines.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sim/simulator.h"

namespace ww::cudart {

// A call of the API, and where the program made it.
struct Call {
  std::string_view name;
  std::vector<void*> stack;

  static Call here(std::string_view name);
  bool operator==(const Call&) const = default;
};

// A line of a kernel or, if there is a `call`, of the host's code.
struct Party {
  sim::Place place;  // with no warps, its role says who it is
  std::string ptx;
  Call call;

  static Party host(std::string who, std::string action, Call call);
};

struct Finding {
  sim::RuleInfo rule;
  std::string message;
  std::vector<Party> parties;
  std::vector<std::string> notes;
  std::string fix;
};

// These exist only between launches, so the simulator has no number for them.
constexpr sim::RuleInfo kInvalidCall{{}, "invalid-call", "misuse", sim::Level::error};
constexpr sim::RuleInfo kUnfinishedCopy{{}, "unfinished-copy", "race", sim::Level::warning};

struct Settings {
  int pipe = -1;
  sim::Options options;  // its sm_count is 0 unless one was asked for
  std::set<std::string, std::less<>> ignored;

  // Ends the program if `warpwright sanitize` did not start it.
  static Settings from_environment();
};

class Reporter {
 public:
  explicit Reporter(const Settings& settings) : settings_(settings) {}

  // Whether it is the first for its rule and pair of lines.
  bool is_new(const Finding& finding);
  void report(const Finding& finding) const;
  void count_launch() const;

  [[noreturn]] void end_program() const;
  [[noreturn]] void give_up(std::string_view lack, const Call& call) const;

 private:
  const Settings& settings_;
  std::set<std::string> reported_;
};

}  // namespace ww::cudart
