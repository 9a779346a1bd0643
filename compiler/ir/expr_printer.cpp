#include "compiler/ir/expr_printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"

namespace ww::compiler {
namespace {

constexpr int kAtom = 13;  // binds tighter than any operator

// In the order of Special.
constexpr auto kSpecialNames = std::to_array<std::string_view>(
    {"thread_x", "thread_y", "thread_z", "bx", "by", "bz", "cbx", "cby", "cbz", "cx", "cy", "cz",
     "T.cuda.thread_rank()", "T.warp_id()", "T.cuda.cluster_rank()", "T.sm_count()",
     "T.shared_base()"});
static_assert(kSpecialNames.size() == static_cast<size_t>(Special::shared_base) + 1);

bool is_reserved(std::string_view name) {
  static const std::unordered_set<std::string_view> kReserved = [] {
    std::unordered_set<std::string_view> words{
        "False",  "None",   "True",   "and",        "as",       "assert",   "async",
        "await",  "break",  "class",  "def",        "del",      "continue", "elif",
        "else",   "except", "for",    "finally",    "from",     "global",   "if",
        "import", "in",     "is",     "lambda",     "nonlocal", "not",      "or",
        "pass",   "raise",  "return", "try",        "while",    "with",     "yield",
        "range",  "T",      "Tx",     "TileLayout", "S",        "R",        "ComposeLayout"};
    words.insert(kSpecialNames.begin(), kSpecialNames.end());
    for (int axis = 1; axis < kAxisCount; ++axis) words.insert(name_of(static_cast<Axis>(axis)));
    return words;
  }();
  return kReserved.contains(name);
}

std::string identifier(std::string_view wanted) {
  std::string name;
  for (const char c : wanted) {
    const auto byte = static_cast<unsigned char>(c);
    name += byte > 127 || std::isalnum(byte) != 0 ? c : '_';
  }
  return name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ? "v" + name : name;
}

// The constant as a bare Python literal, if it has one.
std::optional<std::string> literal(const Expr& expr) {
  if (const auto value = expr.constant()) {
    if (expr.type().is_bool()) return *value != 0 ? "True" : "False";
    return expr.type() == kUInt64 ? std::to_string(static_cast<uint64_t>(*value))
                                  : std::to_string(*value);
  }
  const auto* known = expr.as<FloatConstant>();
  if (known == nullptr || !std::isfinite(known->value)) return std::nullopt;
  std::string text = expr.type() == kFloat32 ? fmt::format("{}", static_cast<float>(known->value))
                                             : fmt::format("{}", known->value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string typed_constant(const Expr& expr) {
  const auto text = literal(expr);
  if (text && (expr.type() == kInt32 || expr.type() == kFloat32)) return *text;
  return fmt::format("T.{}({})", to_string(expr.type()),
                     text ? *text : fmt::format("\"{}\"", expr.as<FloatConstant>()->value));
}

}  // namespace

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    const auto byte = static_cast<unsigned char>(c);
    result += byte < 32 || byte == 127 ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return result + '"';
}

const std::string& ExprPrinter::declare(const void* node, std::string_view wanted) {
  const std::string stem = identifier(wanted);
  std::string name = stem;
  while (is_reserved(name) || taken_.contains(name)) {
    name = fmt::format("{}_{}", stem, ++next_suffix_[stem]);
  }
  taken_.insert(name);
  return names_[node] = name;
}

const std::string& ExprPrinter::name(const Buffer& buffer) const {
  const auto found = names_.find(buffer.get());
  return found != names_.end() ? found->second : buffer->name;
}

std::string_view ExprPrinter::name(Special special) {
  return kSpecialNames[static_cast<size_t>(special)];
}

std::string ExprPrinter::joined(const Exprs& exprs) const {
  std::string text;
  for (const Expr& expr : exprs) text += (text.empty() ? "" : ", ") + print(expr);
  return text;
}

std::string ExprPrinter::tuple(const Exprs& exprs) const {
  return fmt::format("({}{})", joined(exprs), exprs.size() == 1 ? "," : "");
}

std::string ExprPrinter::print(const Expr& expr, int context) const {
  return std::visit(Overloaded{
                        [&](const Variable& variable) {
                          const auto found = names_.find(expr.get());
                          return found != names_.end() ? found->second : variable.name;
                        },
                        [&](Special special) { return std::string(name(special)); },
                        [&](const Apply& apply) { return print_apply(expr, apply, context); },
                        [&](const Load& load) { return print_load(expr, load); },
                        [&](const Address& address) {
                          if (address.buffer->is_scalar) {
                            return fmt::format("T.address_of({})", name(address.buffer));
                          }
                          if (address.indices.empty()) return name(address.buffer) + ".data";
                          return fmt::format("{}.ptr_to([{}])", name(address.buffer),
                                             joined(address.indices));
                        },
                        [&](const auto&) { return typed_constant(expr); },
                    },
                    expr->kind);
}

std::string ExprPrinter::print_load(const Expr& expr, const Load& load) const {
  if (load.buffer->is_scalar) return name(load.buffer);
  if (expr.type() != load.buffer->element) {
    return fmt::format("{}.vload([{}], \"{}\")", name(load.buffer), joined(load.indices),
                       to_string(expr.type()));
  }
  return fmt::format("{}[{}]", name(load.buffer),
                     load.indices.empty() ? "()" : joined(load.indices));
}

std::string ExprPrinter::print_apply(const Expr& expr, const Apply& apply, int context) const {
  const Exprs& operands = apply.operands;
  const Type type = expr.type();
  switch (apply.op) {
    case Op::cast:
      if (type.is_scalar()) return fmt::format("T.{}({})", to_string(type), print(operands[0]));
      return fmt::format("T.cast({}, \"{}\")", print(operands[0]), to_string(type));
    case Op::reinterpret:
      return fmt::format("T.reinterpret(\"{}\", {})", to_string(type), print(operands[0]));
    case Op::extract: return fmt::format("{}[{}]", print(operands[0], kAtom), print(operands[1]));
    default: break;
  }
  const auto [spelling, precedence, arity] = syntax_of(apply.op);
  if (precedence == 0) return fmt::format("T.{}({})", spelling, joined(operands));

  // A literal takes the type of the value beside it, so it need not state its own; but one that is
  // shifted does not, and Python would work out an operation on two by itself.
  const auto side = [&](size_t i, int tightness) {
    if (i == 0 && literal(operands[0]) &&
        (literal(operands.back()) || (is_shift(apply.op) && type != kInt32))) {
      return fmt::format("T.{}({})", to_string(operands[0].type()), *literal(operands[0]));
    }
    const bool adopts = arity == 2 && !literal(operands[1 - i]);
    return adopts ? literal(operands[i]).value_or(print(operands[i], tightness))
                  : print(operands[i], tightness);
  };
  const bool chains = type.is_bool() && precedence == syntax_of(Op::less).precedence;
  const std::string text =
      arity == 1 ? fmt::format("{}{}{}", spelling, apply.op == Op::logical_not ? " " : "",
                               side(0, precedence))
                 : fmt::format("{} {} {}", side(0, precedence + (chains ? 1 : 0)), spelling,
                               side(1, precedence + 1));
  return precedence < context ? "(" + text + ")" : text;
}

std::string ExprPrinter::print(const Region& region, bool keeps_units) const {
  std::vector<std::string> slices;
  bool is_whole = true;
  for (size_t i = 0; i < region.slices.size(); ++i) {
    const auto& [start, extent] = region.slices[i];
    const bool spans_all = start.constant() == 0 && equal(extent, region.buffer->shape[i]);
    is_whole &= spans_all;
    slices.push_back(spans_all ? ":"
                     : extent.constant() == 1 && !keeps_units
                         ? print(start)
                         : fmt::format("{}:{}", print(start), print(start + extent)));
  }
  if (is_whole) return name(region.buffer);
  const bool looks_like_load = std::ranges::none_of(
      slices, [](const std::string& slice) { return slice.find(':') != std::string::npos; });
  if (looks_like_load) slices.back() += ":" + print(region.slices.back().start + 1);
  return fmt::format("{}[{}]", name(region.buffer), fmt::join(slices, ", "));
}

std::string ExprPrinter::print(const Argument& argument) const {
  return std::visit(Overloaded{
                        [](std::monostate) -> std::string { return "None"; },
                        [&](const Expr& value) { return print(value); },
                        [&](const Exprs& values) { return "[" + joined(values) + "]"; },
                        [&](const Region& region) { return print(region); },
                        [](const std::string& text) { return quoted(text); },
                    },
                    argument);
}

std::string to_source(const Expr& expr) { return ExprPrinter().print(expr); }
std::string to_source(const Region& region) { return ExprPrinter().print(region); }

}  // namespace ww::compiler
