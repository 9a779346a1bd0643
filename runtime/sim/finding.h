// What the checker can say about a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/artifact/artifact.h"

namespace ww::sim {

enum class Rule : uint8_t {
  deadlock,
  endless_loop,
  data_race,
  missing_proxy_fence,
  register_in_flight,
  barrier_overrun,
  barrier_bytes,
  barrier_early_wait,
  barrier_late_wait,
  named_barrier_clash,
  peer_lifetime,
  exit_in_flight,
  early_access,
  out_of_bounds,
  misaligned,
  unwritten_memory,
  unwritten_register,
  barrier_uninitialized,
  barrier_overwritten,
  divergent_collective,
  invalid_operand,
  trap,
  tmem_allocation,
  tmem_in_use,
  tmem_lanes,
  launch_control,
  tmem_implicit_lanes,
  tmem_load_wait,
  tmem_peer_start,
  tcgen05_fence,
  wgmma_fence,
  cluster_scope,
  cp_async_proxy_fence,
  reuse_proxy_fence,
  unwaited_store,
  barrier_skipped,
  setmaxnreg_ignored,
  missing_acquire,
  warp_lockstep,
  unset_constant,
};

// An error can hang or corrupt on hardware. A warning breaks a rule of the manual that production
// kernels are known to break.
enum class Level : uint8_t { error, warning };

struct RuleInfo {
  Rule rule;
  std::string_view name;
  std::string_view kind;  // deadlock, race, out-of-bounds, uninitialized or misuse
  Level level;
};

std::span<const RuleInfo> all_rules();
const RuleInfo& info_of(Rule rule);

struct SourceLine {
  std::vector<SourceNames::Frame> frames;  // innermost first; empty without line information
  int ptx_line = 0;                        // of the first instruction made from it
};

enum class Touch : uint8_t { none, read, write };

// One party to a finding: who did what, and where.
struct Place {
  SourceLine line;
  std::string action;
  Touch touch = Touch::none;
  std::array<uint32_t, 3> cta{};
  std::vector<int> warps;
  uint32_t lanes = 0;
  std::string role;
};

struct Finding {
  Rule rule;
  std::string message;
  std::vector<Place> places;
  std::vector<std::string> notes;
  std::string fix;
};

}  // namespace ww::sim
