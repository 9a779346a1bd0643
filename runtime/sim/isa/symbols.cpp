#include "runtime/sim/isa/symbols.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "runtime/sim/isa/special_registers.h"
#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/message.h"
#include "runtime/sim/ptx/error.h"

namespace ww::sim {
namespace {

constexpr uint32_t kMaxLocalBytes = 512 * 1024;
constexpr uint32_t kMaxParameterBytes = 32'764;
constexpr uint32_t kMaxModuleBytes = 1 << 27;

constexpr uint32_t align_up(uint32_t value, uint32_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

// Takes room for a variable from the end of a space, and returns its offset.
uint32_t reserve(uint32_t& end, const ptx::Variable& variable, uint32_t limit) {
  const uint32_t offset = align_up(end, variable.alignment);
  end = offset + variable.bytes;
  if (end > limit)
    throw PtxError(variable.line, message("{} does not fit its state space", variable.name));
  return offset;
}

uint32_t append(std::vector<std::byte>& memory, const ptx::Variable& variable) {
  auto end = static_cast<uint32_t>(memory.size());
  const uint32_t offset = reserve(end, variable, kMaxModuleBytes);
  memory.resize(end);
  std::ranges::copy(variable.initial, memory.begin() + offset);
  return offset;
}

const ptx::Variable* declaration_of(std::string_view name, const ptx::Block& block) {
  if (const auto plain = block.variables.find(name); plain != block.variables.end())
    return &plain->second;
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto family = block.families.find(name.substr(0, digits));
  uint32_t number = 0;
  const auto parsed = std::from_chars(name.data() + digits, name.data() + name.size(), number);
  const bool declared = family != block.families.end() && parsed.ec == std::errc{} &&
                        number < family->second.numbered;
  return declared ? &family->second : nullptr;
}

}  // namespace

Symbols::Symbols(const ptx::Module& module, const ptx::Kernel& kernel, Program& program)
    : module(module),
      program(program),
      kernel_(kernel),
      shared_end_(kSharedBase),
      sink_(new_slots(128)),
      carry_flag_(new_slots(1)) {
  for (const ptx::Variable& parameter : kernel.parameters) {
    const uint32_t offset = reserve(program.parameter_bytes, parameter, kMaxParameterBytes);
    program.parameters.push_back({parameter.name, offset, parameter.bytes});
    variables_[{-1, parameter.name}] = {Space::param,
                                        allocation_origin(kParameterAllocation) + offset};
  }

  // Shared arrays of no stated size all start where the others end.
  std::vector<std::pair<int, const ptx::Variable*>> dynamic;
  uint32_t dynamic_alignment = 16;
  const auto declare = [&](int block, const ptx::Variable& variable) {
    if (variable.space != Space::shared || variable.bytes != 0) return place(block, variable);
    dynamic.emplace_back(block, &variable);
    dynamic_alignment = std::max(dynamic_alignment, variable.alignment);
  };
  for (const ptx::Variable& variable : module.variables) declare(-1, variable);
  for (int block = 0; block < std::ssize(kernel.blocks); ++block)
    for (const auto& [name, variable] : kernel.blocks[block].variables) declare(block, variable);
  program.dynamic_shared_base = align_up(shared_end_, dynamic_alignment);
  for (const auto& [block, variable] : dynamic)
    variables_[{block, variable->name}] = {Space::shared, program.dynamic_shared_base};
  program.local_bytes = align_up(program.local_bytes, 16);
}

void Symbols::place(int block, const ptx::Variable& variable) {
  Variable placed{variable.space, 0};
  switch (variable.space) {
    case Space::shared:
      placed.address = reserve(shared_end_, variable, kSharedBase + program.target.shared_bytes);
      program.static_shared.push_back(
          {variable.name, static_cast<uint32_t>(placed.address), variable.bytes});
      break;
    case Space::param:  // an argument of a call
    case Space::local:
      placed = {Space::local, reserve(program.local_bytes, variable, kMaxLocalBytes)};
      break;
    case Space::constant:
      placed.address =
          allocation_origin(kConstantAllocation) + append(program.constant_memory, variable);
      break;
    case Space::global:
      placed.address =
          allocation_origin(kVariableAllocation) + append(program.global_variables, variable);
      break;
    default: return;  // a register gets its slot when it is first used
  }
  variables_[{block, variable.name}] = placed;
}

uint32_t Symbols::new_slots(int bits) {
  return std::exchange(program.register_slots, program.register_slots + std::max(bits / 32, 1));
}

std::optional<Symbols::Register> Symbols::find_register(std::string_view name, int block) {
  for (; block >= 0; block = kernel_.blocks[block].parent) {
    const ptx::Variable* variable = declaration_of(name, kernel_.blocks[block]);
    if (variable == nullptr) continue;
    if (variable->space != Space::reg) return std::nullopt;
    const auto [entry, is_new] = registers_.try_emplace({block, name});
    if (is_new) entry->second = {new_slots(variable->type.bits), variable->type.bits};
    return entry->second;
  }
  return find_special_register(name);
}

std::optional<Symbols::Register> Symbols::find_special_register(std::string_view name) {
  const auto value = special_register(name);
  if (value == nullptr) return std::nullopt;
  const auto [entry, is_new] = registers_.try_emplace({-1, name});
  if (is_new) {
    entry->second = {new_slots(32), name == "%is_explicit_cluster" ? 1 : 32, false};
    program.special_registers.push_back({entry->second.slot, value});
  }
  return entry->second;
}

Operand Symbols::shared_origin() { return {find_special_register(kSharedOrigin).value().slot}; }

std::optional<Symbols::Variable> Symbols::find_variable(std::string_view name, int block) const {
  for (;; block = kernel_.blocks[block].parent) {
    if (const auto found = variables_.find({block, name}); found != variables_.end())
      return found->second;
    if (block < 0) return std::nullopt;
  }
}

std::optional<uint32_t> Symbols::find_label(std::string_view name, int block) const {
  for (; block >= 0; block = kernel_.blocks[block].parent) {
    const auto& labels = kernel_.blocks[block].labels;
    if (const auto found = labels.find(name); found != labels.end()) return found->second;
  }
  return std::nullopt;
}

const std::vector<ptx::Term>* Symbols::find_branch_targets(std::string_view name, int block) const {
  for (; block >= 0; block = kernel_.blocks[block].parent) {
    const auto& tables = kernel_.blocks[block].branch_targets;
    if (const auto found = tables.find(name); found != tables.end()) return &found->second;
  }
  return nullptr;
}

Operand Symbols::constant(uint64_t bits, bool wide) {
  if (!wide) bits = static_cast<uint32_t>(bits);
  std::vector<Slot>& pool = program.constants;
  const auto [entry, is_new] = constants_.try_emplace({bits, wide}, pool.size());
  if (is_new) {
    const size_t size = wide ? 8 : 4;
    Slot slot{};
    for (size_t at = 0; at < sizeof(slot); at += size) std::memcpy(&slot.bytes[at], &bits, size);
    pool.insert(pool.end(), wide ? 2 : 1, slot);
  }
  return {entry->second, wide, true};
}

}  // namespace ww::sim
