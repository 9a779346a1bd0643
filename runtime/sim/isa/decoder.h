#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/sim/isa/symbols.h"
#include "runtime/sim/machine/memory_access.h"

namespace ww::sim {

class Decoder;

// By the longest leading part of the opcode that names an instruction. Some names mean one thing
// for integers and another for floats, and the latter is then listed as "add/float".
using InstructionSet = std::map<std::string, Action (*)(Decoder&), std::less<>>;

// The memory-ordering modifiers of an instruction.
struct Ordering {
  Scope scope = Scope::none;
  bool acquires = false;
  bool releases = false;
  bool is_volatile = false;
};

// Hands out the parts of one statement, checking each. Its failures are PtxErrors.
class Decoder {
 public:
  Decoder(const ptx::Statement& statement, Symbols& symbols);
  Instruction decode(const InstructionSet& set);

  Symbols& symbols;

  // Modifiers, in any order.
  bool accept(std::string_view modifier);
  void expect(std::string_view modifier);
  void expect_all(std::initializer_list<std::string_view> modifiers);
  // The position among `choices` of the first modifier that is one of them.
  std::optional<int> accept_one_of(std::initializer_list<std::string_view> choices);
  int expect_one_of(std::initializer_list<std::string_view> choices);
  // The numbers in a modifier such as m64n256k16, for the letters "mnk". Empty if there is none.
  std::vector<int> accept_numbers(std::string_view letters);
  Type type();
  Space space();
  Scope scope(Scope otherwise);
  Ordering ordering(Ordering otherwise);
  // The same, of a load, a store, an atomic or a fence.
  Ordering memory_ordering(Ordering otherwise);
  std::optional<Rounding> rounding();
  int vector_width();
  // Takes the hints about caches, which change no result. True if a policy operand goes with them.
  bool cache_hints();
  // 1 or 2, which must be the same throughout the kernel.
  int cta_group();

  // Operands, in order. A `fitting` one may be a register wider than its type, as for ld and cvt.
  enum class Width : uint8_t { exact, fitting };
  [[nodiscard]] const ptx::Term* peek() const;
  [[nodiscard]] bool at(ptx::Term::Kind kind) const {
    return peek() != nullptr && peek()->kind == kind;
  }
  // The width of an operand still to come, or 0 if it is not a register.
  [[nodiscard]] int register_bits(size_t ahead = 0);
  [[nodiscard]] size_t operands_left() const { return statement_.operands.size() - next_operand_; }
  const ptx::Term& term();
  Operand source(const Type& type, Width width = Width::exact) {
    return source(term(), type, width);
  }
  Operand result(const Type& type, Width width = Width::exact) {
    return result(term(), type, width);
  }
  // `count` operands in braces, which a single one may do without.
  std::vector<Operand> sources(const Type& type, int count, Width width = Width::exact);
  std::vector<Operand> results(const Type& type, int count, Width width = Width::exact);
  // `d|p`, or `d` alone.
  std::pair<Operand, Operand> result_and_predicate(const Type& type);
  int64_t immediate(int64_t low, int64_t high);
  Address address(Space space);
  uint32_t label() { return label(term()); }

  // Drops every modifier and operand that is left.
  void ignore_rest();

  // The same, for a part of an operand.
  Operand source(const ptx::Term& term, const Type& type, Width width = Width::exact);
  Operand result(const ptx::Term& term, const Type& type, Width width = Width::exact);
  Address address(const ptx::Term& base, Space space);
  uint32_t label(const ptx::Term& term);
  [[nodiscard]] std::optional<Symbols::Variable> variable(const ptx::Term& term) const;
  [[nodiscard]] int block() const { return statement_.block; }

  // Properties of the instruction.
  void set_flow(Flow flow) { instruction_.flow = flow; }
  void set_effect(Effect effect, Space space = Space::generic) {
    instruction_.effect = effect;
    instruction_.space = space;
  }
  void is_note() {
    set_effect(Effect::note);
    set_flow(Flow::own);
  }
  // Registers that the instruction uses without naming them.
  void also_reads(Operand hidden) { instruction_.sources.push_back(hidden); }
  void also_writes(Operand hidden) { instruction_.results.push_back(hidden); }
  void never_falls_through() { instruction_.falls_through = instruction_.guard.has_value(); }
  // Whatever can count towards an mbarrier's phase says so, for the report of a deadlock.
  void signals_barrier() { instruction_.leads_to_signal = true; }
  // It is a strong load or an atomic, and so may be a poll.
  void observes(const Address& address) {
    instruction_.observed = {address.base.slot, address.offset};
  }
  void converge_warp(Meeting meeting = Meeting::same_address);
  // Takes the member mask operand.
  Operand converge_members(Meeting meeting = Meeting::same_address);
  void require(Feature feature) const;

  [[noreturn]] void fail(const std::string& cause) const;
  [[noreturn]] void fail_unmodelled(const Type& type) const;

 private:
  Action (*find(const InstructionSet& set))(Decoder&);
  std::optional<Symbols::Register> find_register(const ptx::Term& term, const Type& type,
                                                 Width width);
  std::vector<const ptx::Term*> elements(int count);

  const ptx::Statement& statement_;
  std::vector<std::string_view> modifiers_;
  size_t next_operand_ = 0;
  bool is_packed_ = false;
  Instruction instruction_;
};

}  // namespace ww::sim
