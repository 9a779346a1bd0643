#include "runtime/sim/isa/spare_loads.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "runtime/sim/isa/butterfly_copies.h"

namespace ww::sim {
namespace {

constexpr uint32_t kMaxThreads = 1024;
constexpr int kLongestChain = 12;       // of instructions, from a thread's index to a guard
constexpr size_t kLongestDetour = 128;  // in instructions
using Threads = std::bitset<kMaxThreads>;

// What is known of one thread's register. A predicate is 0 or 1.
struct Bits {
  uint32_t zeros = 0;
  uint32_t ones = 0;

  static Bits exactly(uint32_t value) { return {~value, value}; }
  [[nodiscard]] bool is_exact() const { return (zeros | ones) == ~0U; }
};

Bits compare(std::string_view relation, bool is_signed, Bits a, Bits b) {
  const bool differ = ((a.ones & b.zeros) | (a.zeros & b.ones)) != 0;
  if (differ && (relation == "eq" || relation == "ne")) return Bits::exactly(relation == "ne");
  if (!a.is_exact() || !b.is_exact()) return {};
  const auto number = [&](Bits bits) -> int64_t {
    return is_signed ? int64_t{static_cast<int32_t>(bits.ones)} : bits.ones;
  };
  const auto order = number(a) <=> number(b);
  for (const auto& [name, holds] :
       {std::pair("eq", order == 0), std::pair("ne", order != 0), std::pair("lt", order < 0),
        std::pair("gt", order > 0), std::pair("le", order <= 0), std::pair("ge", order >= 0)})
    if (relation == name) return Bits::exactly(holds);
  return {};
}

// Only what compilers use to pick threads by their index.
Bits evaluate(std::span<const std::string_view> opcode, Bits a, Bits b, Bits c) {
  const std::string_view name = opcode.front();
  if (name == "setp" && opcode.size() == 3) return compare(opcode[1], opcode[2] == "s32", a, b);
  if (opcode.size() != 2) return {};
  if (name == "mov") return a;
  if (name == "and") return {a.zeros | b.zeros, a.ones & b.ones};
  if (name == "or") return {a.zeros & b.zeros, a.ones | b.ones};
  if (!a.is_exact() || !b.is_exact()) return {};
  if (name == "add") return Bits::exactly(a.ones + b.ones);
  if (opcode[1] != "u32" || b.ones >= 32) return {};
  if (name == "shr") return Bits::exactly(a.ones >> b.ones);
  if (name == "bfe" && c.is_exact() && c.ones < 32)
    return Bits::exactly(a.ones >> b.ones & ((1U << c.ones) - 1));
  return {};
}

// The bits of registers that a thread's index decides, worked out as they are asked for.
class IndexFacts {
 public:
  IndexFacts(const ptx::Kernel& kernel, const Program& program, uint32_t threads)
      : kernel_(kernel), program_(program), threads_(threads) {
    for (size_t i = 0; i < kernel.statements.size(); ++i)
      for (const Operand& result : program.instructions[i].results)
        definitions_[result.slot].push_back(i);
  }

  Threads may_execute(const Instruction& instruction) {
    Threads threads = ~Threads();
    if (!instruction.guard) return threads;
    const ByThread& guard = of_register(instruction.guard->slot, 0);
    for (uint32_t t = 0; t < threads_; ++t)
      threads[t] = ((instruction.guard->negated ? guard[t].ones : guard[t].zeros) & 1) == 0;
    return threads;
  }

 private:
  using ByThread = std::vector<Bits>;

  // What all of its definitions agree on. While that is being worked out, nothing is known of it.
  const ByThread& of_register(uint32_t slot, int depth) {
    const auto [known, is_new] = known_.try_emplace(slot, threads_);
    if (!is_new || depth > kLongestChain || !definitions_.contains(slot)) return known->second;
    ByThread agreed(threads_, Bits{~0U, ~0U});
    for (const size_t definition : definitions_[slot]) {
      const ByThread values = of_result(definition, depth + 1);
      for (uint32_t t = 0; t < threads_; ++t)
        agreed[t] = {agreed[t].zeros & values[t].zeros, agreed[t].ones & values[t].ones};
    }
    return known->second = std::move(agreed);
  }

  ByThread of_result(size_t i, int depth) {
    const auto& opcode = kernel_.statements[i].opcode;
    const auto& terms = kernel_.statements[i].operands;
    const Instruction& instruction = program_.instructions[i];
    const std::string_view type = opcode.back();
    const auto is_plain = [](const ptx::Term& term) { return term.parts.empty() && !term.negated; };
    ByThread values(threads_);
    if ((type != "b32" && type != "u32" && type != "s32" && type != "pred") ||
        instruction.effect != Effect::none || terms.size() > 4 ||
        !std::ranges::all_of(terms, is_plain))
      return values;

    std::vector<ByThread> inputs(3, ByThread(threads_));
    auto source = instruction.sources.begin();
    for (size_t k = 1; k < terms.size(); ++k) {
      if (terms[k].kind == ptx::Term::Kind::integer) {
        inputs[k - 1].assign(threads_, Bits::exactly(terms[k].bits));
      } else if (terms[k].kind == ptx::Term::Kind::name && source != instruction.sources.end()) {
        const uint32_t slot = (source++)->slot;
        inputs[k - 1] = terms[k].name == "%tid.x" ? indices() : of_register(slot, depth);
      }
    }
    for (uint32_t t = 0; t < threads_; ++t)
      values[t] = evaluate(opcode, inputs[0][t], inputs[1][t], inputs[2][t]);
    return values;
  }

  [[nodiscard]] ByThread indices() const {
    ByThread values;
    for (uint32_t t = 0; t < threads_; ++t) values.push_back(Bits::exactly(t));
    return values;
  }

  const ptx::Kernel& kernel_;
  const Program& program_;
  uint32_t threads_;
  std::map<uint32_t, std::vector<size_t>> definitions_;  // by slot
  std::map<uint32_t, ByThread> known_;
};

Lanes lanes_of(const Threads& threads, uint32_t warp) {
  return (threads >> warp * kWarpSize & Threads(kAllLanes)).to_ulong();
}

bool only_computes(const Instruction& instruction) {
  return (instruction.effect == Effect::none || instruction.effect == Effect::load) &&
         instruction.convergence == Convergence::none;
}

// All that can run between the two, if that is a short stretch which only computes and branches.
std::optional<std::set<size_t>> computation_between(std::span<const Instruction> instructions,
                                                    size_t first, size_t end) {
  std::set<size_t> found;
  for (std::vector pending{first}; !pending.empty();) {
    const size_t i = pending.back();
    pending.pop_back();
    if (i == end || !found.insert(i).second) continue;
    const Instruction& instruction = instructions[i];
    if (found.size() > kLongestDetour ||
        (instruction.effect != Effect::jump && !only_computes(instruction)))
      return std::nullopt;
    pending.insert(pending.end(), instruction.targets.begin(), instruction.targets.end());
    if (instruction.falls_through) pending.push_back(i + 1);
  }
  return found;
}

// What a branch chooses among until its ways meet again, if that is mere arithmetic, as in
// libdevice's functions. Such a branch matters only to the threads that use the results.
std::optional<std::set<size_t>> detour_from(std::span<const Instruction> instructions,
                                            size_t branch) {
  if (instructions[branch].effect != Effect::jump || !instructions[branch].guard)
    return std::nullopt;
  size_t meeting = branch;
  for (size_t steps = 0; steps < kLongestDetour; ++steps) {
    const Instruction& instruction = instructions[meeting];
    if (instruction.effect != Effect::jump && !only_computes(instruction)) break;
    meeting = instruction.targets.empty() ? meeting + 1 : instruction.targets.front();
    if (meeting == branch) break;
    if (auto detour = computation_between(instructions, branch, meeting)) return detour;
  }
  return std::nullopt;
}

// For each register, the threads in which its value can reach an effect.
class Uses {
 public:
  Uses(const ptx::Kernel& kernel, const Program& program, IndexFacts facts)
      : kernel_(kernel), instructions_(program.instructions), used_(program.register_slots) {
    std::vector<Threads> executing;
    executing.reserve(instructions_.size());
    for (const Instruction& instruction : instructions_)
      executing.push_back(facts.may_execute(instruction));
    for (size_t i = 0; i < instructions_.size(); ++i)
      if (auto detour = detour_from(instructions_, i)) detours_[i] = std::move(*detour);
    for (bool has_grown = true; std::exchange(has_grown, false);)
      for (size_t i = instructions_.size(); i-- > 0;) {
        const Threads needing = matters_to(i) & executing[i];
        const auto use = [&](const Operand& operand) {
          if (operand.constant) return;
          has_grown |= (needing & ~used_[operand.slot]).any();
          used_[operand.slot] |= needing;
        };
        std::ranges::for_each(instructions_[i].sources, use);
        if (instructions_[i].guard) use(*instructions_[i].guard);
      }
  }

  [[nodiscard]] Threads of_results(const Instruction& instruction) const {
    Threads threads;
    for (const Operand& result : instruction.results) threads |= used_[result.slot];
    return threads;
  }

 private:
  [[nodiscard]] Threads matters_to(size_t i) const {
    const Instruction& instruction = instructions_[i];
    if (const uint32_t distance =
            i < kernel_.statements.size() ? butterfly_distance(kernel_.statements[i]) : 0)
      return with_partners(of_results(instruction), distance);
    if (only_computes(instruction)) return of_results(instruction);
    const auto detour = detours_.find(i);
    if (detour == detours_.end()) return ~Threads();
    Threads threads;
    for (const size_t step : detour->second) threads |= of_results(instructions_[step]);
    return threads;
  }

  static Threads with_partners(const Threads& threads, uint32_t distance) {
    Threads both = threads;
    for (uint32_t t = 0; t < kMaxThreads; ++t)
      if (threads[t]) both[t ^ distance] = true;
    return both;
  }

  const ptx::Kernel& kernel_;
  const std::vector<Instruction>& instructions_;
  std::map<size_t, std::set<size_t>> detours_;  // by branch
  std::vector<Threads> used_;                   // by slot
};

}  // namespace

void find_spare_loads(const ptx::Kernel& kernel, Program& program) {
  const auto [threads, rows, planes] = kernel.required_threads.value_or(ptx::Extent{});
  const auto is_guarded_store = [](const Instruction& instruction) {
    return instruction.guard && instruction.effect == Effect::store;
  };
  if (rows != 1 || planes != 1 || threads > kMaxThreads || program.functions.size() > 1 ||
      std::ranges::none_of(program.instructions, is_guarded_store))
    return;

  const Uses uses(kernel, program, IndexFacts(kernel, program, threads));
  for (Instruction& instruction : program.instructions) {
    const Threads users = uses.of_results(instruction);
    // A load that no thread uses is nobody's spare copy.
    if (instruction.effect != Effect::load || users.none() || users.all()) continue;
    PerLane<Lanes> masks{};
    for (uint32_t warp = 0; warp < masks.size(); ++warp) masks[warp] = lanes_of(users, warp);
    instruction.members = {.slot = static_cast<uint32_t>(program.constants.size()),
                           .constant = true};
    program.constants.push_back(std::bit_cast<Slot>(masks));
  }
}

}  // namespace ww::sim
