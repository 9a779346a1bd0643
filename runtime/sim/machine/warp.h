// A warp executes one instruction at a time for all of its lanes.
//
// Lanes that branch apart form *groups*, each with a program counter of its own. The group that is
// furthest behind runs first, and groups merge when they meet, which reconverges structured code.
// Within a call, a group is where it would be if the call were inlined. A group that must wait
// yields to the others.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/sim/check/warp_clock.h"
#include "runtime/sim/counters.h"
#include "runtime/sim/machine/call_stack.h"
#include "runtime/sim/machine/local_memory.h"
#include "runtime/sim/machine/loop_watch.h"
#include "runtime/sim/machine/register_marks.h"
#include "runtime/sim/machine/registers.h"
#include "runtime/sim/machine/stray_pointers.h"
#include "runtime/sim/machine/units.h"
#include "runtime/sim/message.h"

namespace ww::sim {

class Cluster;
class Cta;

// That one stall causes the others of a deadlock, rather than follows from them.
enum class Suspicion : uint8_t { none, slight, possible, likely, strong, certain };

// Why a group cannot go on, for the report of a deadlock.
struct Stall {
  std::string action;  // "waits for full[0]"
  std::string state;
  std::string cause;
  Suspicion suspicion = Suspicion::none;
};

struct Wait {
  // A poll may time out. One on global memory may be answered by another cluster.
  enum class Kind : uint8_t { blocking, poll, global_poll };

  std::function<bool()> until;
  std::function<Stall()> explain;
  Kind kind = Kind::blocking;
};

class Warp {
 public:
  Warp(Cta& cta, int index, Lanes lanes);

  Cta& cta;
  Cluster& cluster;
  const int index;  // within the CTA
  Registers registers;
  RegisterMarks marks;
  WarpClock clock;
  Units units;
  LocalMemory local_memory;
  CallStack stack;
  StrayPointers strays;
  LoopWatch loops;
  // Its latest mbarrier wait, if that passed on a phase that the same line had seen before.
  std::optional<Mention> stale_wait;

  // For the scheduler. `run` returns how many instructions it executed.
  int run(int quantum);
  [[nodiscard]] bool has_exited() const { return live_ == 0; }
  [[nodiscard]] bool waits_in(Wait::Kind kind) const;
  void time_out_polls();
  [[nodiscard]] std::vector<std::pair<Witness, Stall>> stalls() const;
  // Whether anything that it has yet to execute signals an mbarrier.
  [[nodiscard]] bool may_still_signal() const;
  // Whether some path takes it to its end without executing this line.
  [[nodiscard]] bool can_avoid(Site site) const;

  // For actions: control flow.
  [[nodiscard]] Lanes lanes_here() const { return groups_[current_].lanes; }
  [[nodiscard]] Lanes live_lanes() const { return live_; }
  void jump(Lanes lanes, uint32_t target);
  // `site` must outlive the call.
  void call(Lanes lanes, const CallSite& site, const Function& callee);
  void finish_call(Lanes lanes);
  void exit(Lanes lanes);
  // The instruction has had no effect, and starts over when the wait ends.
  void retry_when(Wait wait);
  // The instruction is done, and `lanes` go on when the wait ends.
  void resume_when(Lanes lanes, const Wait& wait);
  [[nodiscard]] bool is_retrying() const { return retrying_; }
  // Whether the instruction is being retried because its poll timed out.
  [[nodiscard]] bool timed_out() const { return timed_out_; }
  // Whether this instruction saw the same thing last time, as a spin loop's load does. A loop that
  // works its way through other memory in between is not spinning.
  bool sees_again(uint64_t digest);
  void note_weak_access(uint64_t address) { last_weak_address_ = address; }
  // Whatever other clusters can observe must wait for this to be true. If it is not, the action
  // returns and is retried.
  bool take_turn();
  // A lane's own among `pipes`, which gets two timelines when it is first used.
  Pipe& pipe_of(std::map<int, Pipe>& pipes, int lane);
  // Waits for all that `pipe` was given.
  void retire(Pipe& pipe);

  // For actions: reports.
  [[nodiscard]] bool checking() const { return checking_; }
  [[nodiscard]] const Instruction& instruction() const { return *instruction_; }
  [[nodiscard]] Witness witness(Lanes lanes) const;
  [[nodiscard]] Counters& counters() const;
  void report(Report report) const;
  void report(Rule rule, Lanes lanes, std::string what, std::string fix = {}) const;
  [[noreturn]] void fault(Rule rule, Lanes lanes, std::string what, std::string fix = {}) const;
  void require_whole_warp(Lanes lanes) const;
  // The value of an operand that must be the same in every lane.
  [[nodiscard]] uint64_t uniform(Operand operand, Lanes lanes, std::string_view description) const;

 private:
  struct Group {
    enum class State : uint8_t { ready, timed_out, converging, waiting };
    uint32_t pc = 0;
    Lanes lanes = 0;
    State state = State::ready;
    Site site = 0;  // of the instruction that made it wait
    Wait wait;

    [[nodiscard]] bool can_run() const { return state <= State::timed_out; }
  };

  [[nodiscard]] Site site_of(const Instruction& instruction, Lanes lanes) const;
  [[nodiscard]] std::strong_ordering compare(const Group& a, const Group& b) const;
  void move(Lanes lanes, uint32_t target);
  bool select_group();
  void merge_groups();
  void step();
  bool converge(Lanes& active);
  [[noreturn]] void fault_divergence() const;
  [[nodiscard]] Witness witness_of(const Group& group) const;

  const Program& program_;
  const bool checking_;
  Lanes live_;
  std::vector<Group> groups_;
  size_t current_ = 0;
  const Instruction* instruction_;
  bool timed_out_ = false;
  bool retrying_ = false;
  std::map<const Instruction*, uint64_t> last_seen_;
  uint64_t last_weak_address_ = 0;
};

}  // namespace ww::sim
