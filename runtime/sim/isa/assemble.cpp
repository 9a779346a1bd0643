#include "runtime/sim/isa/assemble.h"

#include <algorithm>

#include "runtime/sim/isa/butterfly_copies.h"
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/polls.h"
#include "runtime/sim/isa/sites.h"
#include "runtime/sim/isa/spare_loads.h"

namespace ww::sim {
namespace {

constexpr int kMaxRegisters = 256;

const InstructionSet& instruction_set() {
  static const InstructionSet set = [] {
    InstructionSet all;
    for (const auto add : {add_atomics,
                           add_barriers,
                           add_bit_operations,
                           add_bulk_copies,
                           add_calls,
                           add_collectives,
                           add_comparisons,
                           add_control_flow,
                           add_conversions,
                           add_cp_async,
                           add_fences,
                           add_float_arithmetic,
                           add_integer_arithmetic,
                           add_launch_control,
                           add_loads_and_stores,
                           add_mbarriers,
                           add_mma_sync,
                           add_moves,
                           add_notes,
                           add_tcgen05_allocation,
                           add_tcgen05_copies,
                           add_tcgen05_loads_and_stores,
                           add_tcgen05_mma,
                           add_tensor_maps,
                           add_video,
                           add_wgmma,
                           add_wmma})
      add(all);
    return all;
  }();
  return set;
}

// Another compiler's PTX may be for a chip that we do not know, of which nothing is refused.
Target target_of(const ptx::Module& module) {
  if (const Target* known = Target::find(module.target)) return *known;
  const auto chip = [](std::string_view name) {
    return name.substr(0, name.find_last_not_of("af") + 1);
  };
  Target roomiest;
  for (const Target& target : Target::all()) {
    if (chip(target.name) == chip(module.target)) return target;
    roomiest.shared_bytes = std::max(roomiest.shared_bytes, target.shared_bytes);
    roomiest.features |= target.features;
  }
  if (chip(module.target) == "sm_107") roomiest.shared_bytes = 327 << 10;  // Rubin
  return roomiest;
}

// The registers that ptxas gives each thread of a kernel that calls setmaxnreg.
int entry_registers(const ptx::Kernel& kernel, const Target& target) {
  if (kernel.max_registers != 0) return std::min<int>(kernel.max_registers, kMaxRegisters) / 8 * 8;
  const auto threads = kernel.required_threads ? kernel.required_threads : kernel.max_threads;
  if (!threads || kernel.min_ctas_per_sm == 0) return 0;
  uint32_t share = target.registers_per_sm / kernel.min_ctas_per_sm;
  for (const uint32_t extent : *threads) share /= std::max(extent, 1U);
  return std::min<int>(static_cast<int>(share), kMaxRegisters) / 8 * 8;
}

void spread_signals_backwards(std::vector<Instruction>& instructions) {
  std::vector<std::vector<size_t>> predecessors(instructions.size());
  std::vector<size_t> pending;
  for (size_t i = 0; i < instructions.size(); ++i) {
    for (const uint32_t target : instructions[i].targets) predecessors[target].push_back(i);
    if (instructions[i].falls_through) predecessors[i + 1].push_back(i);
    if (instructions[i].leads_to_signal) pending.push_back(i);
  }
  while (!pending.empty()) {
    const size_t next = pending.back();
    pending.pop_back();
    for (const size_t before : predecessors[next])
      if (!std::exchange(instructions[before].leads_to_signal, true)) pending.push_back(before);
  }
}

}  // namespace

Program assemble(Module& loaded, const Artifact& artifact) {
  const ptx::Module& module = loaded.syntax();
  const auto kernel = std::ranges::find(module.kernels, artifact.entry, &ptx::Kernel::name);
  if (kernel == module.kernels.end())
    throw PtxError(1, message("the PTX has no kernel named {}", artifact.entry));

  const Target target = target_of(module);
  Program program{.module = &loaded,
                  .target = target,
                  .required_threads = kernel->required_threads,
                  .max_threads = kernel->max_threads,
                  .required_cluster = kernel->required_cluster,
                  .entry_registers = entry_registers(*kernel, target)};
  const ptx::CallGraph graph(module, *kernel);
  Symbols symbols(graph, program);
  Sites sites(module, artifact.names, program);
  const auto append = [&](const ptx::Statement& statement) {
    Instruction instruction = Decoder(statement, symbols).decode(instruction_set());
    instruction.site = sites.of(statement, graph.nodes()[symbols.function()].function->name);
    instruction.is_in_library = sites.is_in_library(statement.loc);
    program.instructions.push_back(std::move(instruction));
  };
  for (uint32_t i = 0; i < graph.nodes().size(); ++i) {
    const ptx::Function& function = *graph.nodes()[i].function;
    const size_t start = program.instructions.size();
    try {
      if (function.error) throw PtxError(*function.error);
      symbols.enter(i);
      for (const ptx::Statement& statement : function.statements) append(statement);
      // Control may run off the end of the body.
      append({.opcode = {"ret"},
              .line = function.statements.empty() ? 1 : function.statements.back().line});
    } catch (const PtxError& error) {
      if (graph.nodes()[i].is_named) throw;
      // It may well be another kernel that calls it.
      program.instructions.resize(start);
      program.functions[i].problem = message("line {}: {}", error.line(), error.what());
    }
  }
  spread_signals_backwards(program.instructions);
  if (program.has_volatile_data) find_polls(program);
  find_spare_loads(*kernel, program);
  merge_butterfly_copies(*kernel, program);
  return program;
}

}  // namespace ww::sim
