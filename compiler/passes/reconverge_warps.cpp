// Brings a warp's lanes together before an instruction that they must execute as one.
//
// After: between a branch or loop on which lanes may disagree and the next such instruction, there
//        is a warp_sync. ptxas drops the ones that it can prove needless. A loop that needs one has
//        it before it goes round, since ptxas otherwise takes the whole loop to be divergent, and
//        gives it no uniform registers.
//
//   if elected: A     =>   if elected: A
//   cta_sync()             warp_sync(); cta_sync()
#include <algorithm>
#include <utility>

#include "compiler/analysis/lanes.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

bool leaves(const Block& block) {
  return jumps_out(block, Jump::break_loop) || jumps_out(block, Jump::exit_thread);
}

// Whether every lane gets to the end of each trip that any lane finishes. That is so if they all
// meet after their last chance to leave, or in a loop without a condition, before their first.
bool runs_in_step(const Stmt& loop) {
  const Block& body = *blocks_of(loop)[0];
  const auto first = std::ranges::find_if(body, converges);
  if (first == body.end() || jumps_out(body, Jump::continue_loop)) return false;
  const auto after_last = std::find_if(body.rbegin(), body.rend(), converges).base();
  const bool is_endless = loop.as<While>() && loop.as<While>()->condition.constant() == 1;
  return !leaves({after_last, body.end()}) || (is_endless && !leaves({body.begin(), first}));
}

bool has_divergence(const Stmt& stmt, const Variance& variance) {
  return has_any({stmt}, [&](const Stmt& inner) {
    return !blocks_of(inner).empty() && variance.diverges(inner);
  });
}

void converge(Block& block, const Location& location, bool& is_apart) {
  if (std::exchange(is_apart, false)) block.emplace_back(make_call("cuda.warp_sync", {}), location);
}

// `is_apart` says whether the lanes may have parted, on the way in and then on the way out.
Block reconverge(const Block& block, const Variance& variance, bool& is_apart) {
  Block out;
  for (const Stmt& stmt : block) {
    if (is_collective(stmt)) converge(out, stmt->location, is_apart);
    if (converges(stmt)) is_apart = false;
    if (blocks_of(stmt).empty()) {
      out.push_back(stmt);
      continue;
    }
    const bool is_loop = !stmt.as<If>();
    const bool is_in_step = is_loop && runs_in_step(stmt);
    bool at_entry = is_apart;
    // A loop's body also follows itself, and a jump may be after any of its branches.
    if (is_loop && (!is_in_step || leaves(*blocks_of(stmt)[0]))) {
      is_apart = is_apart || has_divergence(stmt, variance);
      if (!is_in_step) at_entry = is_apart;
    }
    out.push_back(map_blocks(stmt, [&](const Block& inner) {
      bool at_exit = at_entry;
      Block changed = reconverge(inner, variance, at_exit);
      if (is_in_step) converge(changed, stmt->location, at_exit);
      is_apart |= at_exit;
      return changed;
    }));
    is_apart |= variance.diverges(stmt);
  }
  return out;
}

}  // namespace

void reconverge_warps(Kernel& kernel, const Target& /*target*/) {
  bool is_apart = false;
  kernel.body = reconverge(kernel.body, Variance(kernel.body), is_apart);
}

}  // namespace ww::compiler
