#include "runtime/sim/machine/loop_watch.h"

#include <algorithm>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {
namespace {

constexpr uint64_t kLongestGap = 1 << 14;  // trips between two digests
constexpr uint64_t kTripsPerLook = 16;

uint64_t digest_of(const Registers& registers, Operand operand, Lanes lanes) {
  if (operand.predicate) return registers.test(operand) & lanes;
  uint64_t digest = 0;
  for (int lane : Each(lanes)) digest = Random::mix(digest + registers.get(operand, lane));
  return digest;
}

}  // namespace

void LoopWatch::go_round(Warp& warp, Lanes lanes, uint32_t jump, uint32_t target) {
  // Every way out of a loop and back into it takes such a jump.
  std::erase_if(laps_,
                [&](const Lap& lap) { return !lap.loop->body[jump] || !lap.loop->body[target]; });
  auto lap = std::ranges::find(laps_, jump, &Lap::jump);
  if (lap == laps_.end())
    lap = laps_.insert(lap, {&warp.cluster.grid.loops.around(jump, target), jump});
  const Loop& loop = *lap->loop;
  if (++lap->trips > lap->last_look) lap->digest.reset();
  if (!loop.is_predictable || (!lap->digest && lap->trips < lap->next_digest) ||
      (loop.mixes_lanes && lanes != warp.live_lanes()))
    return;

  uint64_t digest = lanes;
  for (const Operand each : loop.registers)
    digest = Random::mix(digest) + digest_of(warp.registers, each, lanes);
  if (lap->digest == digest)
    warp.fault(Rule::endless_loop, lanes,
               "this loop never ends: nothing that its exit depends on changes from trip to trip",
               "advance what its condition tests, on every path through it; to wait for another "
               "thread, test an acquiring load or an atomic");
  if (lap->digest) return;
  const uint64_t gap = std::min(lap->trips, kLongestGap);
  lap->digest = digest;
  lap->last_look = lap->trips + 2 + gap / kTripsPerLook;
  lap->next_digest = lap->trips + gap;
}

void LoopWatch::note_load(uint32_t instruction, bool global, bool shared, bool local) {
  for (Lap& lap : laps_) {
    const Loop& loop = *lap.loop;
    if (lap.digest && loop.slice[instruction] &&
        ((global && loop.changes_global) || (shared && loop.changes_shared) ||
         (local && loop.changes_local)))
      lap.digest.reset();
  }
}

uint64_t digest_of_registers(const Warp& warp) {
  uint64_t digest = 0;
  for (uint32_t slot = 0; slot < warp.cluster.grid.program.register_slots; ++slot)
    digest = Random::mix(digest) + digest_of(warp.registers, {slot}, kAllLanes);
  return digest;
}

}  // namespace ww::sim
