// What an instruction or a tile operation takes, and how a call's arguments are checked against it.
#pragma once

#include <span>
#include <utility>

#include "compiler/ir/stmt.h"

namespace ww::compiler {

enum class Access : uint8_t { none, reads, writes, updates };

struct Operand {
  enum class Kind : uint8_t {
    value,      // converted to `type`, which may be a pointer
    number,     // of one of `types` if there are any, as it is
    values,     // a list of `type`
    anything,   // a list of values of any types
    immediate,  // a constant from `least` to `most`, in steps of `step`
    choice,     // one of `choices`
    text,
    registers,  // consecutive 32-bit words of a local array
    region,
    region_or_value,
  };

  // A word of the DSL, and how PTX spells it.
  struct Choice {
    std::string_view word;
    std::string_view spelling;
  };

  std::string_view name;
  Kind kind = Kind::value;
  Type type;
  Access access = Access::none;
  std::vector<Type> types;
  std::vector<Choice> choices;
  int64_t least = 0;
  int64_t most = 0;
  int64_t step = 1;
  bool is_required = true;
  bool is_absent_if_zero = false;
  Argument fallback;

  Operand optional() const { return or_else(Argument{}); }
  Operand or_else(Argument argument) const;
  Operand or_else(int64_t value) const;
  Operand or_else(const char* word) const { return or_else(Argument{std::string(word)}); }

  std::string_view spelling_of(std::string_view word) const;
};
using Signature = std::vector<Operand>;

namespace operands {

Operand value(std::string_view name, Type type);
Operand number(std::string_view name, std::vector<Type> types);
Operand values(std::string_view name, Type type);
Operand anything(std::string_view name);
Operand pointer(std::string_view name, Space space, Access access = Access::updates);
Operand immediate(std::string_view name, int64_t least, int64_t most, int64_t step = 1);
Operand choice(std::string_view name, std::vector<Operand::Choice> choices);
// A choice whose words are PTX's own.
Operand words(std::string_view name, std::initializer_list<std::string_view> words);
// A choice of False, the default, and True, which is spelled `spelling`.
Operand flag(std::string_view name, std::string_view spelling = "");
// The cluster ranks to multicast to. Without it, or with a constant 0, there is no multicast.
Operand cta_mask();
Operand cta_group();
Operand rounding_mode();
Operand tma_reduction(std::string_view name);
Operand eviction_priority(std::string_view name);
Operand text(std::string_view name);
Operand registers(std::string_view name, Access access);
Operand region(std::string_view name, Access access);
Operand region_or_value(std::string_view name);

}  // namespace operands

// Arguments as a Python call gives them.
struct CallArguments {
  Arguments positional;
  std::vector<std::pair<std::string, Argument>> named;
};

// One checked argument for each operand; throws CompileError. Immediates and the lengths of
// register spans may still depend on an unrolled loop's index, and wait for check_constants.
Arguments bind_arguments(std::string_view callee, const Signature& signature,
                         const CallArguments& given);
void check_constants(std::string_view callee, const Signature& signature,
                     const Arguments& arguments);

// Where `name` stands in `signature`, if it does.
std::optional<size_t> position_of(const Signature& signature, std::string_view name);

// The signature as Python would show it.
std::string to_string(const Signature& signature);

}  // namespace ww::compiler
