#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

class Cta;

// The bits of a value that nothing has decided.
struct Undefined {
  uint64_t bits = 0;
  Origin origin = kUnknownOrigin;

  explicit operator bool() const { return bits != 0; }
};

// Whether it is a variable that our compiler has named, and so is reported at its first store.
bool is_named(const Warp& warp, Origin origin);

// `use` completes "... is ".
void report_unwritten(const Warp& warp, Lanes lanes, Origin origin, std::string_view use);

// What the checker knows about each register of a warp, apart from its value.
//
// Programs and compilers compute freely on values that were never written, and load them too, so
// such a value is followed, bit by bit, and reported only once it reaches memory, an address, a
// branch or an accumulator. Shared and tensor memory only carry it on, unless our compiler has
// named its variable. Compilers also copy registers that an asynchronous operation has yet to
// write, so a copy inherits that mark instead of tripping it.
class RegisterMarks {
 public:
  struct Mark {
    Lanes undefined = kAllLanes;  // in any bit
    Time wgmma_writes = 0;        // the group that does
    Time wgmma_reads = 0;
    Time tmem_load = 0;
    uint32_t wgmma_fences = 0;  // how many there had been at the last ordinary write
    Origin origin = kUnknownOrigin;
    bool is_partly_defined = false;  // so that it matters which bits
    bool is_product = false;         // an MMA made it, from an operand that was undefined
  };

  explicit RegisterMarks(size_t slots) : marks_(slots) {}

  Mark& operator[](Operand operand) { return marks_[operand.slot]; }

  // Runs the instruction's action: checks the registers that it reads, and marks its results.
  void execute(Warp& warp, const Instruction& instruction, Lanes lanes);
  // For the action: whether any of its sources is undefined.
  [[nodiscard]] bool reads_undefined() const { return reads_undefined_; }
  // For the action: a result is to be undefined in one lane, as is that of a load of unwritten
  // memory.
  void taint(Operand result, int lane, Undefined undefined, bool is_product = false);

  [[nodiscard]] Lanes undefined_in(Operand operand) const {
    return operand.constant ? 0 : marks_[operand.slot].undefined;
  }
  [[nodiscard]] Undefined undefined_in(Operand operand, int lane) const;
  void undefine(Operand operand, Lanes lanes, Origin origin);
  void set(Operand operand, int lane, Undefined undefined);

  struct UnwrittenPlace {
    uint64_t address = 0;
    bool is_in_tensor_memory = false;
    Cta* cta = nullptr;
    std::optional<Witness> storer;  // of an undefined value; it is looked up when it is noted
  };
  // The latest unwritten memory that one instruction has loaded, in each lane that has.
  struct UnwrittenLoad {
    const Instruction* instruction;
    Lanes lanes = 0;
    PerLane<UnwrittenPlace> places{};
  };
  // The origin of what the instruction in hand finds unwritten at `place`.
  Origin note_unwritten_load(const Warp& warp, int lane, const UnwrittenPlace& place);
  [[nodiscard]] const std::vector<UnwrittenLoad>& unwritten_loads() const { return loads_; }

  // Reports any of `lanes` in which the operand's low `bits` are undefined.
  void require_defined(const Warp& warp, Operand operand, Lanes lanes, std::string_view use,
                       int bits = 64) const;

 private:
  using Bits = PerLane<uint64_t>;

  struct Taint {
    uint32_t slot;
    Origin origin;
    bool is_product;
    Lanes wholly = 0;  // undefined, or else
    Bits bits{};
  };

  void follow_undefined(Warp& warp, const Instruction& instruction, Lanes lanes, Lanes undefined);
  void find_undefined_bits(Warp& warp, const Instruction& instruction, Lanes lanes,
                           const Mark& first);
  void apply_taints(Lanes lanes);

  std::vector<Mark> marks_;
  std::unordered_map<uint32_t, Bits> undefined_bits_;  // by slot, of those partly defined
  std::vector<UnwrittenLoad> loads_;
  // Of the instruction in hand.
  bool reads_undefined_ = false;
  std::vector<Taint> taints_;
};

}  // namespace ww::sim
