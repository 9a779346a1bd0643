#include "runtime/sim/ptx/lexer.h"

#include <algorithm>
#include <utility>

#include "runtime/sim/message.h"
#include "runtime/sim/ptx/error.h"

namespace ww::sim::ptx {
namespace {

// A comment that starts so is read as an instruction (see isa/notes.cpp).
constexpr std::string_view kNote = "// warpwright.note.";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word_character(char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '$'; }

}  // namespace

Lexer::Lexer(std::string_view text) : rest_(text) { next_ = scan(); }

Token Lexer::take() { return std::exchange(next_, scan()); }

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(message("'{}'", text));
}

Token Lexer::expect(Token::Kind kind, std::string_view description) {
  if (!at(kind)) fail_expecting(description);
  return take();
}

void Lexer::skip_rest_of(int line) {
  while (!at(Token::Kind::end) && next_.line == line) take();
}

void Lexer::fail(const std::string& cause) const { throw PtxError(next_.line, cause); }

void Lexer::fail_expecting(std::string_view description) const {
  if (at(Token::Kind::end)) fail(message("expected {}, but the text ends", description));
  fail(message("expected {}, but found '{}'", description, next_.text));
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    size_t length = 1;
    if (rest_.starts_with(kNote)) {
      length = kNote.find(' ') + 1;
    } else if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = rest_.find("*/", 2);
      if (length == std::string_view::npos) throw PtxError(line_, "this comment never ends");
      length += 2;
    } else if (std::string_view(" \t\r\n\0", 5).find(rest_[0]) == std::string_view::npos) {
      return;
    }
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, length), '\n'));
    rest_.remove_prefix(length);
  }
}

size_t Lexer::end_of_word(bool through_dots) const {
  size_t end = 1;
  while (end < rest_.size()) {
    if (rest_.substr(end).starts_with("::"))
      end += 2;
    else if (is_word_character(rest_[end]) || (through_dots && rest_[end] == '.'))
      ++end;
    else
      break;
  }
  return end;
}

size_t Lexer::end_of_number() const {
  size_t end = end_of_word(true);
  const bool decimal = end < 2 || !is_letter(rest_[1]) || rest_[1] == 'e';
  const bool signed_exponent = decimal && end < rest_.size() && (rest_[end - 1] | ' ') == 'e' &&
                               (rest_[end] == '+' || rest_[end] == '-');
  if (signed_exponent)
    for (++end; end < rest_.size() && is_digit(rest_[end]);) ++end;
  return end;
}

size_t Lexer::end_of_string() const {
  for (size_t end = 1; end < rest_.size() && rest_[end] != '\n'; ++end) {
    if (rest_[end] == '"') return end + 1;
    if (rest_[end] == '\\') ++end;
  }
  throw PtxError(line_, "this string never ends");
}

Token Lexer::scan() {
  using enum Token::Kind;
  skip_blanks();
  if (rest_.empty()) return {end, {}, line_};

  const auto cut = [&](Token::Kind kind, size_t length) {
    const Token token{kind, rest_.substr(0, length), line_};
    rest_.remove_prefix(length);
    return token;
  };
  const char first = rest_[0];
  if (is_digit(first) || (first == '.' && rest_.size() > 1 && is_digit(rest_[1])))
    return cut(number, end_of_number());
  if (is_word_character(first) || first == '%') return cut(word, end_of_word(true));
  if (first == '.') return cut(directive, end_of_word(false));
  if (first == '"') return cut(string, end_of_string());
  if (first > ' ' && first <= '~') return cut(punctuation, 1);
  throw PtxError(line_, message("byte {:#04x} has no place in PTX", static_cast<uint8_t>(first)));
}

}  // namespace ww::sim::ptx
