#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "runtime/sim/machine/program.h"
#include "runtime/sim/ptx/call_graph.h"

namespace ww::sim {

// Gives the names of a kernel and its functions their places: registers get slots, and variables
// addresses.
class Symbols {
 public:
  struct Register {
    uint32_t slot;
    int bits;
    bool writable = true;
  };

  struct Variable {
    Space space;
    uint64_t address;  // from the origin of its space
    uint32_t bytes = 0;
  };

  Symbols(const ptx::CallGraph& graph, Program& program);

  const ptx::Module& module;
  Program& program;

  // Functions are entered in the graph's order, and names are then those of the latest.
  void enter(uint32_t function);
  [[nodiscard]] uint32_t function() const { return function_; }

  // Names are looked up from `block` outwards. A function is a variable too.
  std::optional<Register> find_register(std::string_view name, int block);
  [[nodiscard]] std::optional<Variable> find_variable(std::string_view name, int block) const;
  [[nodiscard]] std::optional<uint32_t> find_label(std::string_view name, int block) const;
  [[nodiscard]] const std::vector<ptx::Term>* find_branch_targets(std::string_view name,
                                                                  int block) const;

  Operand constant(uint64_t bits, bool wide);
  // Where results named `_` go.
  [[nodiscard]] uint32_t sink() const { return sink_; }
  [[nodiscard]] uint32_t carry_flag() const { return carry_flag_; }
  // What a variable's address counts from: this CTA's shared memory, this call's frame, or zero.
  Operand origin_of(Space space);

  // The .cta_group that the kernel's tcgen05 instructions have used so far.
  int cta_group = 0;

 private:
  using Name = std::pair<int, std::string_view>;  // with its block, or -1 for a parameter
  // Lanes that share a slot may be in different functions, so it must have one width in all.
  using Counts = std::map<int, size_t>;  // of registers, by width

  [[nodiscard]] const ptx::Function& syntax() const { return *graph_.nodes()[function_].function; }
  void place_shared_variables();
  void place_kernel_parameters();
  std::vector<Passed> place_in_frame(const std::vector<ptx::Variable>& parameters);
  void place_own_variables();
  uint32_t new_slots(int bits);
  Register new_register(int bits);
  std::optional<Register> find_special_register(std::string_view name);

  const ptx::CallGraph& graph_;
  uint32_t sink_, carry_flag_;
  std::map<std::pair<uint64_t, bool>, uint32_t> constants_;
  std::map<std::string_view, Register> special_registers_;
  std::map<std::string_view, Variable> module_variables_;
  std::map<const ptx::Variable*, uint32_t> shared_offsets_;
  std::map<int, std::vector<uint32_t>> slots_;  // by width
  std::vector<Counts> slots_taken_;             // by each function and its callers

  uint32_t function_ = 0;
  std::map<Name, Register> registers_;
  std::map<Name, Variable> variables_;
};

}  // namespace ww::sim
