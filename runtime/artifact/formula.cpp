#include "runtime/artifact/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

namespace ww {
namespace {

using Op = Formula::Op;
using Fault = Evaluated::Fault;

// How tightly Python binds each form, loosest first.
enum Precedence : uint8_t { kSelect, kCompare, kOr, kXor, kAnd, kShift, kSum, kProduct, kAtom };

struct Row {
  std::string_view name;
  int operands;
  std::string_view infix;  // empty if it prints as a call
  Precedence precedence = kAtom;
};

// In the order of Formula::Op.
constexpr auto kRows = std::to_array<Row>({
    {"constant", 0},
    {"symbol", 0},
    {"sm_count", 0},
    {"add", 2, "+", kSum},
    {"subtract", 2, "-", kSum},
    {"multiply", 2, "*", kProduct},
    {"floor_div", 2, "//", kProduct},
    {"floor_mod", 2, "%", kProduct},
    {"trunc_div", 2},
    {"trunc_mod", 2},
    {"ceil_div", 2},
    {"min", 2},
    {"max", 2},
    {"bit_and", 2, "&", kAnd},
    {"bit_or", 2, "|", kOr},
    {"bit_xor", 2, "^", kXor},
    {"shift_left", 2, "<<", kShift},
    {"shift_right", 2, ">>", kShift},
    {"equal", 2, "==", kCompare},
    {"not_equal", 2, "!=", kCompare},
    {"less", 2, "<", kCompare},
    {"less_equal", 2, "<=", kCompare},
    {"select", 3, "", kSelect},
});
static_assert(kRows.size() == static_cast<size_t>(Op::select) + 1);

const Row& row_of(Op op) { return kRows[static_cast<size_t>(op)]; }

// Holds any sum or product of two 64-bit values, so that overflow is one range check.
__extension__ using Wide = __int128;

Evaluated narrow(Wide value) {
  using Limits = std::numeric_limits<int64_t>;
  if (value < Limits::min() || value > Limits::max()) return {.fault = Fault::overflow};
  return {static_cast<int64_t>(value)};
}

Evaluated divide(Op op, int64_t a, int64_t b) {
  if (b == 0) return {.fault = Fault::division_by_zero};
  // The least integer over -1 traps in 64 bits.
  const Wide quotient = b == -1 ? -Wide{a} : a / b;
  const int64_t remainder = b == -1 ? 0 : a % b;
  const bool inexact = remainder != 0;
  const bool negative = inexact && (a < 0) != (b < 0);
  switch (op) {
    case Op::floor_div: return narrow(negative ? quotient - 1 : quotient);
    case Op::ceil_div: return narrow(inexact && !negative ? quotient + 1 : quotient);
    case Op::floor_mod: return {negative ? remainder + b : remainder};
    case Op::trunc_mod: return {remainder};
    default: return narrow(quotient);
  }
}

Evaluated shift(Op op, int64_t a, int64_t count) {
  if (count < 0) return {.fault = Fault::negative_shift};
  if (op == Op::shift_right) return {a >> std::min<int64_t>(count, 63)};
  return narrow(a * (Wide{1} << std::min<int64_t>(count, 64)));
}

Evaluated combine(Op op, Evaluated left, Evaluated right) {
  if (left.fault != Fault::none) return left;
  if (right.fault != Fault::none) return right;
  const int64_t a = left.value;
  const int64_t b = right.value;
  switch (op) {
    case Op::add: return narrow(Wide{a} + b);
    case Op::subtract: return narrow(Wide{a} - b);
    case Op::multiply: return narrow(Wide{a} * b);
    case Op::min: return {std::min(a, b)};
    case Op::max: return {std::max(a, b)};
    case Op::bit_and: return {a & b};
    case Op::bit_or: return {a | b};
    case Op::bit_xor: return {a ^ b};
    case Op::equal: return {a == b};
    case Op::not_equal: return {a != b};
    case Op::less: return {a < b};
    case Op::less_equal: return {a <= b};
    case Op::shift_left:
    case Op::shift_right: return shift(op, a, b);
    default: return divide(op, a, b);
  }
}

// Postfix read backwards is prefix, so recursion needs no stack of its own and a launch allocates
// nothing here. `step` moves to the start of the operand that ends just before it.
Evaluated evaluate_before(const Formula::Step*& step, std::span<const Evaluated> symbols,
                          int sm_count) {
  const auto [op, value] = *--step;
  if (op == Op::constant) return {value};
  if (op == Op::symbol) return symbols[value];
  if (op == Op::sm_count) return {sm_count};

  const Evaluated right = evaluate_before(step, symbols, sm_count);
  const Evaluated left = evaluate_before(step, symbols, sm_count);
  if (op != Op::select) return combine(op, left, right);

  const Evaluated condition = evaluate_before(step, symbols, sm_count);
  if (condition.fault != Fault::none) return condition;
  return condition.value != 0 ? left : right;
}

struct Printed {
  std::string text;
  Precedence precedence = kAtom;

  std::string at_least(int needed) const { return precedence >= needed ? text : "(" + text + ")"; }
};

Printed print_before(const Formula::Step*& step, std::span<const std::string> names) {
  const auto [op, value] = *--step;
  const Row& row = row_of(op);
  if (op == Op::constant) return {std::to_string(value)};
  if (op == Op::symbol) return {names[value]};
  if (op == Op::sm_count) return {std::string(row.name)};

  const Printed right = print_before(step, names);
  const Printed left = print_before(step, names);
  if (op == Op::select) {
    const Printed condition = print_before(step, names);
    return {fmt::format("{} if {} else {}", left.at_least(kCompare), condition.at_least(kCompare),
                        right.text),
            kSelect};
  }
  if (row.infix.empty()) return {fmt::format("{}({}, {})", row.name, left.text, right.text)};

  // Comparisons chain in Python, so they group on neither side.
  const int left_needs = row.precedence == kCompare ? kOr : row.precedence;
  return {fmt::format("{} {} {}", left.at_least(left_needs), row.infix,
                      right.at_least(row.precedence + 1)),
          row.precedence};
}

}  // namespace

bool is_well_formed(const Formula& formula, size_t symbol_count) {
  constexpr size_t kMaxSteps = 4096;  // bounds the recursion above
  if (formula.steps.size() > kMaxSteps) return false;
  int depth = 0;
  for (const auto& [op, value] : formula.steps) {
    if (op > Op::select || depth < row_of(op).operands) return false;
    if (op == Op::symbol && static_cast<uint64_t>(value) >= symbol_count) return false;
    depth += 1 - row_of(op).operands;
  }
  return depth == 1;
}

std::optional<int> as_symbol(const Formula& formula) {
  if (formula.steps.size() != 1 || formula.steps[0].op != Op::symbol) return std::nullopt;
  return static_cast<int>(formula.steps[0].value);
}

Evaluated evaluate(const Formula& formula, std::span<const Evaluated> symbols, int sm_count) {
  const Formula::Step* end = formula.steps.data() + formula.steps.size();
  return evaluate_before(end, symbols, sm_count);
}

std::string to_string(const Formula& formula, std::span<const std::string> symbol_names) {
  const Formula::Step* end = formula.steps.data() + formula.steps.size();
  return print_before(end, symbol_names).text;
}

std::string_view name_of(Op op) { return row_of(op).name; }

std::optional<Op> parse_formula_op(std::string_view name) {
  const auto* row = std::ranges::find(kRows, name, &Row::name);
  if (row == kRows.end()) return std::nullopt;
  return static_cast<Op>(row - kRows.begin());
}

}  // namespace ww
