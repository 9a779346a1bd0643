// Integer arithmetic that the host does before a launch: shapes, grids and tensor maps are formulas
// of the call's sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ww {

// A postfix program over exact 64-bit integers. `(M + 127) // 128`, with M as symbol 0, is
//
//   symbol 0, constant 127, add, constant 128, floor_div
//
// Comparisons and logic give 0 or 1.
struct Formula {
  enum class Op : uint8_t {
    constant,  // pushes `value`
    symbol,    // pushes the value of Artifact::symbols[value]
    sm_count,  // pushes the device's number of SMs
    add,
    subtract,
    multiply,
    floor_div,
    floor_mod,
    trunc_div,
    trunc_mod,
    ceil_div,
    min,
    max,
    bit_and,
    bit_or,
    bit_xor,
    shift_left,
    shift_right,
    equal,
    not_equal,
    less,
    less_equal,
    select,  // condition, if true, if false; a fault in the arm that is not chosen does not count
  };

  struct Step {
    Op op = Op::constant;
    int64_t value = 0;
    bool operator==(const Step&) const = default;
  };

  std::vector<Step> steps;

  static Formula constant(int64_t value) { return {{{Op::constant, value}}}; }
  static Formula symbol(int index) { return {{{Op::symbol, index}}}; }
  bool operator==(const Formula&) const = default;
};

// An exact integer, or the reason why there is none.
struct Evaluated {
  enum class Fault : uint8_t { none, overflow, division_by_zero, negative_shift };

  int64_t value = 0;
  Fault fault = Fault::none;
};

// Whether it leaves exactly one value, and names only symbols below `symbol_count`.
bool is_well_formed(const Formula& formula, size_t symbol_count);

// The symbol that the whole formula is, if it is one.
std::optional<int> as_symbol(const Formula& formula);

// These two take a well-formed formula. It prints as Python, with no needless parentheses.
Evaluated evaluate(const Formula& formula, std::span<const Evaluated> symbols, int sm_count);
std::string to_string(const Formula& formula, std::span<const std::string> symbol_names);

// The enumerator's own name, such as "floor_div".
std::string_view name_of(Formula::Op op);
std::optional<Formula::Op> parse_formula_op(std::string_view name);

}  // namespace ww
