#include "runtime/sim/isa/symbols.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "runtime/sim/isa/special_registers.h"
#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/machine/local_memory.h"
#include "runtime/sim/message.h"
#include "runtime/sim/module.h"

namespace ww::sim {
namespace {

// Takes room for a variable from the end of a space, and returns its offset.
uint32_t reserve(uint32_t& end, const ptx::Variable& variable, uint32_t limit) {
  const uint32_t offset = align_up(end, variable.alignment);
  end = offset + variable.bytes;
  if (end > limit)
    throw PtxError(variable.line, message("{} does not fit its state space", variable.name));
  return offset;
}

Symbols::Variable reserve_local(uint32_t& end, const ptx::Variable& variable, Function& function) {
  const uint32_t offset = reserve(end, variable, LocalMemory::kMaxBytesEach);
  function.frame_bytes = std::max(function.frame_bytes, align_up(end, 16));
  function.frame_alignment = std::max(function.frame_alignment, variable.alignment);
  return {Space::local, offset, variable.bytes};
}

const ptx::Variable* declaration_of(std::string_view name, const ptx::Block& block) {
  if (const auto plain = block.variables.find(name); plain != block.variables.end())
    return &plain->second;
  // The family's own name may end in a digit.
  for (size_t digits = name.find_last_not_of("0123456789") + 1; digits < name.size(); ++digits) {
    const auto family = block.families.find(name.substr(0, digits));
    uint32_t number = 0;
    const auto parsed = std::from_chars(name.data() + digits, name.data() + name.size(), number);
    if (family != block.families.end() && parsed.ec == std::errc{} &&
        number < family->second.numbered)
      return &family->second;
  }
  return nullptr;
}

}  // namespace

Symbols::Symbols(const ptx::CallGraph& graph, Program& program)
    : module(program.module->syntax()),
      program(program),
      graph_(graph),
      sink_(new_slots(128)),
      carry_flag_(new_slots(1)) {
  for (const ptx::CallGraph::Node& node : graph.nodes())
    program.functions.push_back(
        {.name = node.function->name,
         .address = program.module->address_of(node.function->name).value_or(0),
         .is_recursive = node.is_recursive});
  if (program.functions.size() > 1)
    program.frame_base = {find_special_register(kFrameBase).value().slot};
  place_shared_variables();
  for (const ptx::Variable& variable : module.variables) {
    if (!graph.names().contains(variable.name)) continue;
    if (variable.space == Space::shared)
      module_variables_[variable.name] = {Space::shared, shared_offsets_.at(&variable)};
    if (variable.space == Space::global || variable.space == Space::constant)
      module_variables_[variable.name] = {variable.space, program.module->address_of(variable)};
  }
}

// A kernel has only those of the module's that it names. Arrays of no stated size all start where
// the others end.
void Symbols::place_shared_variables() {
  std::vector<const ptx::Variable*> dynamic;
  uint32_t dynamic_alignment = 16;
  uint32_t end = kSharedBase;
  const auto place = [&](const ptx::Variable& variable) {
    if (variable.space != Space::shared) return;
    if (variable.bytes == 0) {
      dynamic.push_back(&variable);
      dynamic_alignment = std::max(dynamic_alignment, variable.alignment);
      return;
    }
    const uint32_t offset = reserve(end, variable, kSharedBase + program.target.shared_bytes);
    shared_offsets_[&variable] = offset;
    program.static_shared.push_back({variable.name, offset, variable.bytes});
  };
  for (const ptx::Variable& variable : module.variables)
    if (graph_.names().contains(variable.name)) place(variable);
  for (const ptx::CallGraph::Node& node : graph_.nodes())
    for (const ptx::Block& block : node.function->blocks)
      for (const auto& [name, variable] : block.variables) place(variable);
  if (graph_.names().contains(kScratchRegister)) program.static_shared.push_back(kScratch);
  program.dynamic_shared_base = align_up(end, dynamic_alignment);
  for (const ptx::Variable* variable : dynamic)
    shared_offsets_[variable] = program.dynamic_shared_base;
}

void Symbols::enter(uint32_t function) {
  function_ = function;
  registers_.clear();
  variables_.clear();
  slots_taken_.resize(function + 1);
  Counts& taken = slots_taken_.back();
  for (const size_t caller : graph_.nodes()[function].callers)
    for (const auto& [bits, count] : slots_taken_[caller])
      taken[bits] = std::max(taken[bits], count);

  Function& placed = program.functions[function];
  placed.entry = static_cast<uint32_t>(program.instructions.size());
  if (function == 0) {
    place_kernel_parameters();
  } else {
    placed.parameters = place_in_frame(syntax().parameters);
    placed.results = place_in_frame(syntax().results);
  }
  place_own_variables();
}

void Symbols::place_kernel_parameters() {
  for (const ptx::Variable& parameter : syntax().parameters) {
    const uint32_t offset = reserve(program.parameter_bytes, parameter, kMaxArgumentBytes);
    program.parameters.push_back({parameter.name, offset, parameter.bytes});
    variables_[{-1, parameter.name}] = {Space::param,
                                        allocation_origin(kParameterAllocation) + offset};
  }
}

std::vector<Passed> Symbols::place_in_frame(const std::vector<ptx::Variable>& parameters) {
  Function& function = program.functions[function_];
  std::vector<Passed> places;
  for (const ptx::Variable& parameter : parameters) {
    if (parameter.space != Space::reg) {
      uint32_t end = function.frame_bytes;
      const Variable placed = variables_[{-1, parameter.name}] =
          reserve_local(end, parameter, function);
      places.push_back({{}, static_cast<uint32_t>(placed.address), placed.bytes});
    } else if (parameter.bytes <= 8) {
      registers_[{-1, parameter.name}] = new_register(parameter.type.bits);
      places.push_back({function.registers.back(), 0, parameter.bytes});
    } else {
      throw PtxError(parameter.line,
                     message("{} is too wide to pass in a register", parameter.name));
    }
  }
  return places;
}

void Symbols::place_own_variables() {
  Function& function = program.functions[function_];
  const std::vector<ptx::Block>& blocks = syntax().blocks;
  uint32_t end = function.frame_bytes;
  for (int block = 0; block < std::ssize(blocks); ++block)
    for (const auto& [name, variable] : blocks[block].variables) {
      if (variable.space == Space::local)
        variables_[{block, name}] = reserve_local(end, variable, function);
      if (variable.space == Space::shared)
        variables_[{block, name}] = {Space::shared, shared_offsets_.at(&variable)};
      if (variable.space == Space::global || variable.space == Space::constant)
        variables_[{block, name}] = {variable.space, program.module->address_of(variable)};
    }
  // Each call has a block for its arguments, and these take turns in one place.
  std::vector<uint32_t> ends(blocks.size());
  for (int block = 0; block < std::ssize(blocks); ++block) {
    ends[block] = block == 0 ? end : ends[blocks[block].parent];
    for (const auto& [name, variable] : blocks[block].variables)
      if (variable.space == Space::param)
        variables_[{block, name}] = reserve_local(ends[block], variable, function);
  }
}

uint32_t Symbols::new_slots(int bits) {
  return std::exchange(program.register_slots, program.register_slots + std::max(bits / 32, 1));
}

Symbols::Register Symbols::new_register(int bits) {
  std::vector<uint32_t>& slots = slots_[bits];
  const size_t index = slots_taken_.back()[bits]++;
  if (index == slots.size()) slots.push_back(new_slots(bits));
  std::vector<Operand>& own = program.functions[function_].registers;
  own.push_back({.slot = slots[index], .wide = bits > 32, .predicate = bits == 1});
  if (bits > 64) own.push_back(own.back().upper_half());
  return {slots[index], bits};
}

std::optional<Symbols::Register> Symbols::find_register(std::string_view name, int block) {
  for (; block >= 0; block = syntax().blocks[block].parent) {
    const ptx::Variable* variable = declaration_of(name, syntax().blocks[block]);
    if (variable == nullptr) continue;
    if (variable->space != Space::reg) return std::nullopt;
    const auto [entry, is_new] = registers_.try_emplace({block, name});
    if (is_new) entry->second = new_register(variable->type.bits);
    return entry->second;
  }
  const auto parameter = registers_.find({-1, name});
  return parameter != registers_.end() ? parameter->second : find_special_register(name);
}

std::optional<Symbols::Register> Symbols::find_special_register(std::string_view name) {
  const auto value = special_register(name);
  if (value == nullptr) return std::nullopt;
  const auto [entry, is_new] = special_registers_.try_emplace(name);
  if (is_new) {
    entry->second = {new_slots(32), name == "%is_explicit_cluster" ? 1 : 32, false};
    program.special_registers.push_back({entry->second.slot, value});
  }
  return entry->second;
}

Operand Symbols::origin_of(Space space) {
  if (space == Space::shared) return {find_special_register(kSharedOrigin).value().slot};
  return space == Space::local && function_ > 0 ? program.frame_base : constant(0, true);
}

std::optional<Symbols::Variable> Symbols::find_variable(std::string_view name, int block) const {
  for (;; block = syntax().blocks[block].parent) {
    if (const auto found = variables_.find({block, name}); found != variables_.end())
      return found->second;
    if (block < 0) break;
  }
  if (const auto found = module_variables_.find(name); found != module_variables_.end())
    return found->second;
  if (const auto address = program.module->address_of(name)) return {{Space::generic, *address}};
  return std::nullopt;
}

std::optional<uint32_t> Symbols::find_label(std::string_view name, int block) const {
  for (; block >= 0; block = syntax().blocks[block].parent) {
    const auto& labels = syntax().blocks[block].labels;
    if (const auto found = labels.find(name); found != labels.end())
      return program.functions[function_].entry + found->second;
  }
  return std::nullopt;
}

const std::vector<ptx::Term>* Symbols::find_branch_targets(std::string_view name, int block) const {
  for (; block >= 0; block = syntax().blocks[block].parent) {
    const auto& tables = syntax().blocks[block].branch_targets;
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
