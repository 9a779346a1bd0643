#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ww::sim::ptx {

struct Token {
  // A word keeps its dots (`ld.shared::cta.b32`, `%tid.x`). A directive starts with a dot and ends
  // before the next one.
  enum class Kind : uint8_t { word, directive, number, string, punctuation, end };

  Kind kind = Kind::end;
  std::string_view text;
  int line = 1;
};

// A cursor over the tokens of PTX text, which must outlive it. Its failures are PtxErrors.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  [[nodiscard]] const Token& peek() const { return next_; }
  [[nodiscard]] bool at(Token::Kind kind) const { return next_.kind == kind; }
  [[nodiscard]] bool at(std::string_view text) const { return next_.text == text; }

  Token take();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token expect(Token::Kind kind, std::string_view description);
  void skip_rest_of(int line);

  [[noreturn]] void fail(const std::string& cause) const;
  [[noreturn]] void fail_expecting(std::string_view description) const;

 private:
  void skip_blanks();
  Token scan();
  [[nodiscard]] size_t end_of_word(bool through_dots) const;
  [[nodiscard]] size_t end_of_number() const;
  [[nodiscard]] size_t end_of_string() const;

  std::string_view rest_;
  int line_ = 1;
  Token next_;
};

}  // namespace ww::sim::ptx
