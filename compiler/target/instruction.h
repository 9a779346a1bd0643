// The table of instructions. Each row is all that the compiler knows of one `T.ptx.*` or `T.cuda.*`
// function: the builder, printer, passes, code generator and reference page read it.
#pragma once

#include <span>

#include "compiler/ir/signature.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// A unit that goes on using registers after its instruction has been issued.
enum class AsyncUnit : uint8_t { none, wgmma, tmem_load };

struct Instruction {
  std::string_view name;  // after "T."; rows with one name are overloads, tried in order
  std::string_view doc;
  Signature operands;
  std::optional<Type> result;
  std::string_view result_like;  // or the operand that has, or names, the result's type
  Scope issuer = Scope::thread;  // who must execute it together
  Feature needs = Feature::portable;
  Feature (*also_needs)(const Call&) = nullptr;  // for some operands
  bool is_pure = false;        // neither touches memory nor involves other threads
  bool varies_by_lane = true;  // even where its operands do not
  AsyncUnit starts = AsyncUnit::none;
  AsyncUnit prepares = AsyncUnit::none;
  AsyncUnit awaits = AsyncUnit::none;

  // $name or ${name}  an operand: lists and registers in braces, choices as PTX spells them
  // ${name:count}     how many values or registers it has
  // ${name:type}      its PTX type, such as f32, or a pointer's state space
  // ${name:bits}      its width
  // ${name:word}      a choice as the DSL spells it
  // ${name:words}     a value, and a vector of more than 32 bits as a list of words
  // ${name:of_words}  the modifiers of an atomic on those, such as .noftz.v4.f16x2
  // $result           the result, which may have `words` too
  // <...>             dropped unless the operands within are all given; ${name:given} only asks
  std::string_view ptx;

  // Rules that span operands; throws CompileError.
  void (*check)(const Call&) = nullptr;
};

std::span<const Instruction> instructions();

// Binds `given` to the first overload of `name` that takes it. The result is left unbound.
Call make_call(std::string_view name, const CallArguments& given);

// Whether it neither touches memory nor involves other threads.
bool is_pure(const Call& call);

std::optional<Type> result_type(const Call& call);
// What the PTX writes for the result. If that is several registers, each is a lane of the result.
std::vector<Type> result_parts(const Call& call);

// The argument for the operand `name`, or null if the row has none or it was left out.
template <class Kind>
const Kind* argument(const Call& call, std::string_view name) {
  const auto position = position_of(call.instruction->operands, name);
  return position ? std::get_if<Kind>(&call.arguments[*position]) : nullptr;
}

// How many 32-bit registers a `registers` argument spans.
int register_count(const Region& registers);

// The rows without a template: one is given its PTX, one is a call to the driver's vprintf, one
// becomes a number, and one is a comment for the simulator.
constexpr std::string_view kInlinePtx = "ptx.inline";
constexpr std::string_view kPrintf = "cuda.printf";
constexpr std::string_view kAllocBarrier = "cuda.alloc_barrier";
constexpr std::string_view kNoteIndex = "cuda.note_index";

}  // namespace ww::compiler
