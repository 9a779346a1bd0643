// PTX as it is written. Names and opcodes are views of the text, which must outlive them.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sim/ptx/error.h"
#include "runtime/sim/ptx/type.h"

namespace ww::sim {

// `shared` is .shared::cta. Instructions alone use `generic` and `shared_cluster`.
enum class Space : uint8_t { generic, global, constant, param, local, shared, shared_cluster, reg };

namespace ptx {

struct Term {
  enum class Kind : uint8_t {
    name,     // %r1, !%p2, smem+16 or _
    integer,  // -3
    float32,  // 0f3F800000
    float64,  // 0d3FF0000000000000 or 1.0
    vector,   // {a, b}
    address,  // [a+4] or [map, {x, y}]
    list,     // (a, b)
    pair,     // a|b
    string,   // "text", in a note
  };

  Kind kind = Kind::integer;
  std::string_view name;
  uint64_t bits = 0;  // a literal's, or the offset from a name
  bool negated = false;
  std::vector<Term> parts;
};

// The operands of `.loc`. Line 0 means that there is none.
struct Loc {
  int file = 0;
  int line = 0;
  int column = 0;
  int inlining = -1;  // one of Module::inlinings, if the line is in an inlined function
  auto operator<=>(const Loc&) const = default;
};

struct Inlining {
  std::string_view function;  // a key of Module::debug_strings
  Loc caller;
  auto operator<=>(const Inlining&) const = default;
};

struct Statement {
  std::optional<Term> guard;
  std::vector<std::string_view> opcode;  // split at its dots
  std::vector<Term> operands;
  int block = 0;
  int line = 0;
  Loc loc;
};

// Part of an initial value that is the address of a variable or of a function.
struct Reference {
  std::string_view name;
  uint64_t addend = 0;
  uint32_t offset = 0;  // within the value
  int bytes = 8;
  int shift = 0;  // of the address, to the right
};

struct Variable {
  std::string_view name;
  Space space = Space::reg;
  Type type;
  uint32_t numbered = 0;  // `%r<8>` declares %r0 to %r7
  uint32_t bytes = 0;     // 0 for an array of unstated size
  uint32_t alignment = 1;
  std::vector<std::byte> initial;
  std::vector<Reference> references;
  int line = 0;
};

// The names that one pair of braces declares.
struct Block {
  int parent = -1;
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Variable> families;  // numbered registers
  std::map<std::string_view, size_t> labels;      // to statements
  std::map<std::string_view, std::vector<Term>> branch_targets;
};

using Extent = std::array<uint32_t, 3>;

struct Function {
  std::string_view name;
  std::vector<Variable> parameters, results;
  std::vector<Block> blocks;  // the first is the body; a prototype has none
  std::vector<Statement> statements;
  // Why it could not be read, which matters only to whoever would run it.
  std::optional<PtxError> error;
};

struct Kernel : Function {
  std::optional<Extent> required_threads, max_threads, required_cluster;
  uint32_t max_registers = 0;
  uint32_t min_ctas_per_sm = 0;
};

struct Module {
  std::string_view target;
  std::map<int, std::string> files;
  std::vector<Inlining> inlinings;
  std::map<std::string_view, std::string> debug_strings;  // by label
  std::vector<Variable> variables;
  std::vector<Kernel> kernels;
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, std::string_view> aliases;  // of functions
  std::list<std::string> made_names;                     // that the text does not spell out

  // Null if there is none.
  [[nodiscard]] const Function* find_function(std::string_view name) const {
    const auto alias = aliases.find(name);
    const auto found = functions.find(alias != aliases.end() ? alias->second : name);
    return found != functions.end() ? &found->second : nullptr;
  }
};

// A string's text, without its quotes and escapes.
std::string unquote(std::string_view text);

// Throws PtxError, unless the fault lies within one kernel or function.
Module read(std::string_view text);

}  // namespace ptx
}  // namespace ww::sim
