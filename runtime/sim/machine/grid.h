// One launch: its geometry, its global memory, and the order in which its clusters run.
//
// Clusters run in rounds. First all the resident ones run side by side on the host's cores, each
// for a fixed amount of work, but none may do anything that another could legally observe: an
// atomic, a strong load or store, a try_cancel. Then each in turn, in a seeded order, does what it
// had to put off, and has its global accesses checked. So a seed gives one result on any number of
// cores.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/sim/machine/global_memory.h"
#include "runtime/sim/machine/loops.h"
#include "runtime/sim/machine/random.h"
#include "runtime/sim/simulator.h"

namespace ww::sim {

class Cluster;

class Grid {
 public:
  Grid(const Artifact& artifact, const Program& program, const Launch& launch,
       const Options& options);
  ~Grid();

  const Artifact& artifact;
  const Program& program;
  const Options& options;

  const ptx::Extent ctas, cluster_shape, threads;
  const int ctas_per_cluster, threads_per_cta, warps_per_cta;
  const uint32_t shared_end;  // the offset past a CTA's last byte

  GlobalMemory memory;
  Loops loops;
  Reports reports;
  std::string printed;
  Trace trace;
  TrafficLog traffic;
  bool waits_before_trigger = false;

  // Returns the counters of each site.
  std::vector<Counters> run();

  [[nodiscard]] ptx::Extent cta_index(ClusterId cluster, int rank) const;
  // Of a warp of a CTA; empty if it has none.
  [[nodiscard]] std::string role_of(int warp) const;
  [[nodiscard]] bool has_finished() const {
    return next_cluster_ == cluster_count_ && resident_.empty();
  }

  std::optional<ClusterId> take_unstarted_cluster();

 private:
  void check_shape() const;
  [[nodiscard]] uint64_t residency() const;
  void run_side_by_side();
  bool take_turns();
  bool hurry_a_cluster();

  const uint64_t cluster_count_;
  uint64_t next_cluster_ = 0;
  Random random_;
  std::vector<std::unique_ptr<Cluster>> resident_;
  std::vector<std::vector<Counters>> counters_;  // for each host thread
};

// The position of the `linear`th point of a box, x first.
constexpr ptx::Extent unflatten(uint64_t linear, const ptx::Extent& box) {
  return {static_cast<uint32_t>(linear % box[0]), static_cast<uint32_t>(linear / box[0] % box[1]),
          static_cast<uint32_t>(linear / box[0] / box[1])};
}

}  // namespace ww::sim
