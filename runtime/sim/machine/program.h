// A kernel, decoded: each instruction is an action on a warp, with its operands bound in.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/artifact/target.h"
#include "runtime/sim/check/report.h"
#include "runtime/sim/lanes.h"
#include "runtime/sim/ptx/syntax.h"

namespace ww::sim {

class Module;
class Warp;

// One 32-bit register of all 32 lanes. A narrower register takes a slot too, and a predicate is a
// mask in its first word. A 64-bit register is 32 doublewords in two slots.
struct alignas(64) Slot {
  std::array<std::byte, kWarpSize * 4> bytes;
};

// A register, or an immediate, which is a slot that all warps share.
struct Operand {
  uint32_t slot = 0;
  bool wide = false;
  bool constant = false;
  bool negated = false;
  bool predicate = false;

  // A 128-bit register is two wide ones.
  [[nodiscard]] Operand upper_half() const { return {slot + 2, true, constant}; }
};

using Action = std::function<void(Warp&, Lanes)>;

// The lanes that must meet at an instruction before it executes.
enum class Convergence : uint8_t { none, members, warp };

// Instructions of one such class meet even when they are at different addresses.
enum class Meeting : uint8_t { same_address, warp_sync, named_barrier, cluster_barrier };

// How an instruction's results inherit the marks of its sources (see RegisterMarks).
enum class Flow : uint8_t {
  fresh,       // defined, like a load's, unless the action says otherwise
  arithmetic,  // wholly undefined if any bit of a source is
  selection,   // undefined in the bits that the sources' undefined bits decide
  copy,        // a selection that is no use of its source: ptxas may coalesce it away
  own,         // the action sees to it
};

// What an instruction does besides setting its results.
enum class Effect : uint8_t {
  none,  // its results follow from its sources
  note,  // it is a comment, and tells the checker something
  jump,
  end,    // of the thread, or of the kernel
  load,   // a weak one
  store,  // a weak one
  other,
};

struct Instruction {
  Action action;
  std::optional<Operand> guard;
  Convergence convergence = Convergence::none;
  Meeting meeting = Meeting::same_address;
  Flow flow = Flow::fresh;
  Effect effect = Effect::other;
  Space space = Space::generic;  // of a load or a store
  Operand members;               // for Convergence::members
  Site site = 0;
  bool is_in_library = false;             // so that a report names the call that reached it
  std::vector<Operand> sources, results;  // those that are registers
  std::string_view name;

  std::vector<uint32_t> targets;  // of a branch
  bool falls_through = true;
  // Whether this or any instruction that can follow it signals an mbarrier. A warp that is stuck
  // here may then be what others wait for.
  bool leads_to_signal = false;

  // The address of a strong load or an atomic, as its base's slot and its offset.
  std::optional<std::pair<uint32_t, uint64_t>> observed;
  bool polls = false;  // a loop goes round until what is there changes
};

struct SpecialRegister {
  uint32_t slot;
  uint32_t (*value)(const Warp&, int lane);
};

// A named stretch of the parameters or of shared memory.
struct Region {
  std::string_view name;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// A variable or an array, and the note that says that nothing has written it.
struct Unwritten {
  std::string name;
  uint32_t note;
};

// Where an undefined value comes from: one of Program::unwritten, counted from 1, or past those a
// load of unwritten memory (see RegisterMarks).
using Origin = uint16_t;
constexpr Origin kUnknownOrigin = 0;
constexpr Origin kLastOrigin = UINT16_MAX;

// Where an argument or a result of a call lies: in a register, or else in its function's frame.
struct Passed {
  std::optional<Operand> operand;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// Functions that never run within each other have the same registers, and so do those that call
// each other recursively.
struct Function {
  std::string_view name;
  uint64_t address = 0;
  uint32_t entry = 0;
  uint32_t frame_bytes = 0;  // of local memory
  uint32_t frame_alignment = 16;
  std::vector<Passed> parameters, results;
  std::vector<Operand> registers;
  bool is_recursive = false;
  std::string problem;  // why it cannot run, if only a pointer leads to it
};

struct Program {
  Module* module = nullptr;
  std::vector<Instruction> instructions;
  std::vector<Function> functions;  // the kernel is the first
  Operand frame_base;               // the local address of the running function's frame
  std::vector<SourceLine> sites;
  std::vector<const SourceNames::Use*> uses;  // by site; null where nothing is known
  std::vector<Unwritten> unwritten;

  uint32_t register_slots = 0;
  std::vector<Slot> constants;
  std::vector<SpecialRegister> special_registers;

  std::vector<Region> parameters, static_shared;
  uint32_t parameter_bytes = 0;
  uint32_t dynamic_shared_base = 0;

  Target target;
  std::optional<ptx::Extent> required_threads, max_threads, required_cluster;
  int entry_registers = 0;  // 0 if the launch bounds leave it to ptxas
  bool cancels_clusters = false;
  bool has_narrow_scopes = false;  // a fence or a strong access for less than the whole GPU
  bool has_volatile_data = false;  // in what may be shared memory
  bool writes_by_async_proxy = false;
  bool edits_tensor_maps = false;
  bool uses_tensor_memory = false;
  bool allocates_tensor_memory = false;
};

}  // namespace ww::sim
