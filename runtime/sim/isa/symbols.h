#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Gives a kernel's names their places: registers get slots, and variables addresses.
class Symbols {
 public:
  struct Register {
    uint32_t slot;
    int bits;
    bool writable = true;
  };

  struct Variable {
    Space space;
    uint64_t address;
  };

  Symbols(const ptx::Module& module, const ptx::Kernel& kernel, Program& program);

  const ptx::Module& module;
  Program& program;

  // Names are looked up from `block` outwards.
  std::optional<Register> find_register(std::string_view name, int block);
  [[nodiscard]] std::optional<Variable> find_variable(std::string_view name, int block) const;
  [[nodiscard]] std::optional<uint32_t> find_label(std::string_view name, int block) const;
  [[nodiscard]] const std::vector<ptx::Term>* find_branch_targets(std::string_view name,
                                                                  int block) const;

  Operand constant(uint64_t bits, bool wide);
  // Where results named `_` go.
  [[nodiscard]] uint32_t sink() const { return sink_; }
  [[nodiscard]] uint32_t carry_flag() const { return carry_flag_; }
  // A register that holds this CTA's shared address of offset 0.
  Operand shared_origin();

  // The .cta_group that the kernel's tcgen05 instructions have used so far.
  int cta_group = 0;

 private:
  using Name = std::pair<int, std::string_view>;  // with its block, or -1 for the module's

  void place(int block, const ptx::Variable& variable);
  uint32_t new_slots(int bits);
  std::optional<Register> find_special_register(std::string_view name);

  const ptx::Kernel& kernel_;
  std::map<Name, Register> registers_;
  std::map<Name, Variable> variables_;
  std::map<std::pair<uint64_t, bool>, uint32_t> constants_;
  uint32_t shared_end_;
  uint32_t sink_, carry_flag_;
};

}  // namespace ww::sim
