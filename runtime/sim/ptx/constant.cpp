#include "runtime/sim/ptx/constant.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "runtime/sim/lanes.h"

namespace ww::sim::ptx {
namespace {

constexpr int kMaxNesting = 64;

// By rising precedence. The lexer gives a shift as two tokens.
constexpr auto kOperators = std::to_array<std::string_view>({"|", "^", "&", "<>", "+-", "*/%"});

std::optional<Term> parse_number(std::string_view text) {
  const auto whole = [&](std::from_chars_result result) {
    return result.ec == std::errc{} && result.ptr == text.data() + text.size();
  };
  Term term;
  int base = text.starts_with('0') ? 8 : 10;
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | ' ' : 0;
  if (prefix == 'x' || prefix == 'b' || prefix == 'f' || prefix == 'd') {
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f') term.kind = Term::Kind::float32;
    if (prefix == 'd') term.kind = Term::Kind::float64;
    text.remove_prefix(2);
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    if (!whole(std::from_chars(text.data(), text.data() + text.size(), value))) return std::nullopt;
    return Term{.kind = Term::Kind::float64, .bits = std::bit_cast<uint64_t>(value)};
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  if (!whole(std::from_chars(text.data(), text.data() + text.size(), term.bits, base)))
    return std::nullopt;
  return term;
}

uint64_t apply(const Lexer& in, char operation, uint64_t a, uint64_t b) {
  if ((operation == '/' || operation == '%') && b == 0) in.fail("a constant is divided by zero");
  const auto signed_a = static_cast<int64_t>(a);
  const auto signed_b = static_cast<int64_t>(b);
  switch (operation) {
    case '|': return a | b;
    case '^': return a ^ b;
    case '&': return a & b;
    case '<': return a << b % 64;
    case '>': return signed_a >> b % 64;
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '/': return signed_b == -1 ? -a : signed_a / signed_b;
    default: return a % b;
  }
}

uint64_t integer(const Lexer& in, const Term& term) {
  if (term.kind != Term::Kind::integer) in.fail("arithmetic on constants needs integers");
  return term.bits;
}

Term read_binary(Lexer& in, size_t level, int depth);

Term read_unary(Lexer& in, int depth) {
  if (depth > kMaxNesting) in.fail("a constant is nested too deeply");
  if (in.accept("(")) {
    Term inner = read_binary(in, 0, depth + 1);
    in.expect(")");
    return inner;
  }
  if (in.accept("+")) return read_unary(in, depth + 1);
  if (in.accept("WARP_SZ")) return {.bits = kWarpSize};
  if (in.accept("!")) return {.bits = integer(in, read_unary(in, depth + 1)) == 0 ? 1U : 0U};
  if (in.accept("~")) return {.bits = ~integer(in, read_unary(in, depth + 1))};
  if (!in.accept("-")) return read_literal(in, "an operand");
  Term term = read_unary(in, depth + 1);
  if (term.kind == Term::Kind::integer) term.bits = -term.bits;
  if (term.kind == Term::Kind::float32) term.bits ^= 1ULL << 31;
  if (term.kind == Term::Kind::float64) term.bits ^= 1ULL << 63;
  return term;
}

Term read_binary(Lexer& in, size_t level, int depth) {
  if (level == kOperators.size()) return read_unary(in, depth);
  Term left = read_binary(in, level + 1, depth);
  while (in.peek().text.size() == 1 &&
         kOperators[level].find(in.peek().text) != std::string_view::npos) {
    const std::string_view operation = in.take().text;
    if (operation == "<" || operation == ">") in.expect(operation);
    const uint64_t right = integer(in, read_binary(in, level + 1, depth));
    left.bits = apply(in, operation[0], integer(in, left), right);
  }
  return left;
}

}  // namespace

Term read_literal(Lexer& in, std::string_view description) {
  const auto term = in.at(Token::Kind::number) ? parse_number(in.peek().text) : std::nullopt;
  if (!term) in.fail_expecting(description);
  in.take();
  return *term;
}

Term read_constant(Lexer& in) { return read_binary(in, 0, 0); }

}  // namespace ww::sim::ptx
