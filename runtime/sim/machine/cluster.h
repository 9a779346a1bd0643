// A cluster is the unit of simulation: one host thread at a time runs all of its warps.
//
// Each tick, every warp that can runs a few instructions. The order of the warps, the length of
// their runs and the latency of asynchronous operations all come from the seed.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "runtime/sim/machine/cta.h"
#include "runtime/sim/machine/grid.h"

namespace ww::sim {

class Cluster {
 public:
  // Polls that may time out in a row, with nothing changing, before that is called a deadlock.
  static constexpr int kPatience = 1000;

  Cluster(Grid& grid, ClusterId id);

  Grid& grid;
  const ClusterId id;
  Random random;
  Reports reports;
  std::string printed;
  std::deque<Cta> ctas;  // by rank; they exist only between the first run and the last exit
  ClusterBarrier barrier;
  bool has_fenced = false;     // until then, a relaxed write has nothing to publish
  bool has_published = false;  // anything that another cluster could acquire
  bool waits_before_trigger = false;
  Trace* const trace;  // null unless this cluster is traced
  uint64_t steps = 0;  // instructions so far, which is what a kernel's clocks read

  // For the grid.
  void run(uint64_t work, bool has_turn, std::span<Counters> counters);
  void check_global_accesses();
  void hand_over_traffic();
  [[nodiscard]] bool has_finished() const { return live_warps_ == 0; }
  [[nodiscard]] bool wants_turn() const { return wants_turn_; }
  // Whether, since the last call, the cluster did more than poll.
  bool take_progress() { return std::exchange(progressed_, false) || !idle_; }

  // Its polls have been fruitless for too long. If a warp counts them, and so may give up by
  // itself, lets them all fail at once for a good while longer, and says so.
  bool hurry_polls();
  [[nodiscard]] bool has_been_hurried() const { return hurried_until_.has_value(); }

  // For warps and actions.
  // Until then it is not worth looking for an endless loop.
  [[nodiscard]] bool has_run_long() const { return work_done_ > kLongRun; }
  [[nodiscard]] bool checking() const { return grid.options.check; }
  [[nodiscard]] bool has_turn() const { return has_turn_; }
  void ask_for_turn() { wants_turn_ = true; }
  void note_progress() {
    progressed_ = true;
    fruitless_polls_ = 0;
    hurried_until_.reset();
  }
  // Adds what is known of its cause, and files it.
  void report(Report report);
  void on_exit(const Warp& warp);
  // Takes on the work of a cluster that has not started, if there is one and luck allows.
  std::optional<ClusterId> cancel_another();
  [[nodiscard]] const Warp& warp_of(const Witness& who) const {
    return ctas[who.warp / grid.warps_per_cta].warps[who.warp % grid.warps_per_cta];
  }

  // "loader", or "warp 3" if it has no role.
  [[nodiscard]] std::string name_of(const Witness& who) const;

  Strand new_strand() { return strands_++; }
  Timeline new_timelines(int count) { return std::exchange(timelines_, timelines_ + count); }

  Counters& counters_of(Site site) { return counters_[site]; }
  void count_flops(Site site, uint64_t flops);

  // Runs `completion` after a while, and after those given the same `busy_until` before.
  void later(Tick& busy_until, std::function<void()> completion);

  // Global memory is shared with clusters that run at the same time, so its accesses are kept, with
  // the clock they were made at, and checked in this cluster's turn.
  void log_global(const Footprint::Piece& piece, const Access& access,
                  const std::shared_ptr<Clock>& clock);
  // The same, for Result::traffic. The address is the host's.
  void log_traffic(const Warp& warp, const Access& access, const std::byte* first, uint64_t bytes);

 private:
  static constexpr uint64_t kLongRun = 1 << 16;

  struct LoggedAccess {
    Footprint::Piece piece;
    Access access;
    size_t clock;
  };

  struct LoggedTraffic {
    Site site;
    Manner manner;
    uint64_t address, bytes;
  };

  void start();
  void schedule(uint64_t work);
  bool tick();
  bool handle_idleness();
  [[nodiscard]] uint64_t digest_of_registers() const;
  [[nodiscard]] bool follows_ticket(const Conflict& conflict, uint64_t address,
                                    const Clock& clock) const;

  std::vector<Warp*> warps_;
  int live_warps_;
  Strand strands_ = 0;
  Timeline timelines_ = kPreviousKernelEnded.timeline + 1;

  Tick now_ = 0;
  uint64_t work_done_ = 0;
  std::multimap<Tick, std::function<void()>> completions_;
  std::span<Counters> counters_;

  bool has_turn_ = false;
  bool wants_turn_ = false;
  bool cancel_failed_ = false;
  bool idle_ = false;  // only another cluster can wake it
  bool progressed_ = false;
  int fruitless_polls_ = 0;
  std::optional<uint64_t> registers_while_polling_;
  std::optional<uint64_t> hurried_until_;  // this much work is done

  std::vector<LoggedTraffic> traffic_;
  std::vector<LoggedAccess> log_;
  std::vector<std::shared_ptr<const Clock>> logged_clocks_;
};

}  // namespace ww::sim
