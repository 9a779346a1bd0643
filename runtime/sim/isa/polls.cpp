#include "runtime/sim/isa/polls.h"

#include <algorithm>
#include <span>

#include "runtime/sim/machine/loops.h"

namespace ww::sim {
namespace {

bool is_barrier(const Instruction& each) { return each.name == "bar" || each.name == "barrier"; }

// The one strong access of a function that has no other, as atomicCAS is under -G. Or else null.
const Instruction* sole_access(std::span<const Instruction> body) {
  const auto is_strong = [](const Instruction& each) {
    return each.observed || (each.name == "st" && each.effect != Effect::store);
  };
  const auto first = std::ranges::find_if(body, is_strong);
  return std::ranges::count_if(body, is_strong) == 1 && first->observed ? &*first : nullptr;
}

// Adds what the loop's exits depend on, and returns whether a call's result is among that.
bool add_polls(const Loop& loop, std::span<const Instruction> all,
               std::vector<const Instruction*>& polls) {
  // Threads that meet on each trip need no flag to wait for each other.
  for (size_t i = 0; i < loop.body.size(); ++i)
    if (loop.body[i] && is_barrier(all[i])) return false;
  bool tests_a_call = false;
  for (size_t i = 0; i < loop.slice.size(); ++i) {
    if (!loop.slice[i]) continue;
    if (all[i].observed) polls.push_back(&all[i]);
    tests_a_call |= all[i].name == "call" || (i > 0 && all[i - 1].name == "call");
  }
  return tests_a_call;
}

}  // namespace

void find_polls(Program& program) {
  const std::span all(program.instructions);
  Loops loops(program);
  std::vector<const Instruction*> polls;
  bool tests_a_call = false;
  std::optional<uint32_t> last_candidate;
  for (uint32_t i = 0; i < all.size(); ++i) {
    if (all[i].observed || all[i].name == "call") last_candidate = i;
    for (const uint32_t target : all[i].targets)
      if (target <= i && last_candidate >= target)
        tests_a_call |= add_polls(loops.around(i, target), all, polls);
  }
  size_t end = all.size();
  for (size_t i = program.functions.size() - 1; i > 0 && tests_a_call; --i) {
    const Function& function = program.functions[i];
    if (!function.problem.empty()) continue;
    if (const Instruction* access = sole_access(all.first(end).subspan(function.entry)))
      polls.push_back(access);
    end = function.entry;
  }

  // Compilers move a loop's first trip out of it.
  for (const Instruction* poll : polls)
    for (Instruction& each : all)
      each.polls |= each.observed && (each.site == poll->site || each.observed == poll->observed);
}

}  // namespace ww::sim
