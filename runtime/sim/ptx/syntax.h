// PTX as it is written. Names and opcodes are views of the text, which must outlive them.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  auto operator<=>(const Loc&) const = default;
};

struct Statement {
  std::optional<Term> guard;
  std::vector<std::string_view> opcode;  // split at its dots
  std::vector<Term> operands;
  int block = 0;
  int line = 0;
  Loc loc;
};

struct Variable {
  std::string_view name;
  Space space = Space::reg;
  Type type;
  uint32_t numbered = 0;  // `%r<8>` declares %r0 to %r7
  uint32_t bytes = 0;     // 0 for an array of unstated size
  uint32_t alignment = 1;
  std::vector<std::byte> initial;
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

struct Kernel {
  std::string_view name;
  std::vector<Variable> parameters;
  std::vector<Block> blocks;  // the first is the body
  std::vector<Statement> statements;
  std::optional<Extent> required_threads, max_threads, required_cluster;
  uint32_t max_registers = 0;
  uint32_t min_ctas_per_sm = 0;
};

struct Module {
  std::string_view target;
  std::map<int, std::string> files;
  std::vector<Variable> variables;
  std::vector<Kernel> kernels;
};

// A string's text, without its quotes and escapes.
std::string unquote(std::string_view text);

// Throws PtxError.
Module read(std::string_view text);

}  // namespace ptx
}  // namespace ww::sim
