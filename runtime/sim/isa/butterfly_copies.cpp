#include "runtime/sim/isa/butterfly_copies.h"

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/sim/machine/warp.h"

namespace ww::sim {
namespace {

// Compilers pack two floats for an f32x2 instruction with these.
bool may_pack(std::string_view name) {
  return name == "mov" || name == "cvt" || name == "shl" || name == "or";
}

// Empty if the store names a variable, whose address is the same in every lane.
std::optional<Operand> address_register(const ptx::Statement& statement, const Instruction& store) {
  const ptx::Term& value = statement.operands.back();
  const auto values = value.parts.empty() ? std::span(&value, 1) : std::span(value.parts);
  const auto registers = std::ranges::count(values, ptx::Term::Kind::name, &ptx::Term::kind);
  return std::ssize(store.sources) > registers ? std::optional(store.sources.front())
                                               : std::nullopt;
}

Action keeping_one_copy(Action store, std::optional<Operand> address, uint32_t distances) {
  return [=, store = std::move(store)](Warp& warp, Lanes lanes) {
    Lanes copies = 0;
    for (int lane : Each(lanes))
      for (int lower : Each(lanes & lanes_below(lane)))
        if (((lane ^ lower) & ~distances) == 0 &&
            (!address ||
             warp.registers.word(*address, lane) == warp.registers.word(*address, lower)))
          copies |= lane_bit(lane);
    store(warp, lanes & ~copies);
  };
}

}  // namespace

uint32_t butterfly_distance(const ptx::Statement& statement) {
  const bool is_butterfly = statement.opcode.front() == "shfl" &&
                            std::ranges::find(statement.opcode, "bfly") != statement.opcode.end() &&
                            statement.operands[2].kind == ptx::Term::Kind::integer;
  return is_butterfly ? statement.operands[2].bits % kWarpSize : 0;
}

void merge_butterfly_copies(const ptx::Kernel& kernel, Program& program) {
  struct History {
    uint32_t distances = 0;  // of the butterflies that a value has been through
    bool is_fresh = false;   // from one
    bool was_fused = false;
  };
  std::vector<History> histories(program.register_slots);
  for (size_t i = 0; i < kernel.statements.size(); ++i) {
    Instruction& instruction = program.instructions[i];
    const uint32_t distance = butterfly_distance(kernel.statements[i]);
    History made{distance, distance != 0};
    for (const Operand& source : instruction.sources) {
      if (source.constant) continue;
      const History& given = histories[source.slot];
      made.distances |= given.distances;
      made.was_fused |= given.was_fused || (given.is_fresh && instruction.name == "fma");
      made.is_fresh |= given.is_fresh && may_pack(instruction.name);
    }
    for (const Operand& result : instruction.results)
      if (!result.constant)
        histories[result.slot] =
            distance != 0 || instruction.effect == Effect::none ? made : History{};
    if (made.was_fused && instruction.effect == Effect::store && instruction.space == Space::shared)
      instruction.action =
          keeping_one_copy(std::move(instruction.action),
                           address_register(kernel.statements[i], instruction), made.distances);
  }
}

}  // namespace ww::sim
