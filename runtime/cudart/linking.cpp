#include "runtime/cudart/linking.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "runtime/sim/message.h"

namespace ww::cudart {
namespace {

constexpr size_t kFilesInUnit = 100'000;

// The author's own private names have a prefix for their source already.
bool is_made_up(std::string_view name) {
  constexpr std::array kPrefixes{"$", "__unnamed_", "__internal_", "__cudart_"};
  return std::ranges::any_of(kPrefixes, [&](const char* each) { return name.starts_with(each); });
}

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%';
}

// The next word, string or other character.
std::string_view take_token(std::string_view& text) {
  size_t length = 1;
  if (text[0] == '"')
    length = std::min(text.find('"', 1), text.size() - 1) + 1;
  else if (is_in_word(text[0]) || text[0] == '.')
    while (length < text.size() && is_in_word(text[length])) ++length;
  const std::string_view token = text.substr(0, length);
  text.remove_prefix(length);
  return token;
}

void append_unit(std::string& linked, std::string_view text, size_t unit) {
  text.remove_prefix(std::min(text.find('\n', text.find(".address_size")), text.size()));
  bool wants_file = false;
  while (!text.empty()) {
    const std::string_view token = take_token(text);
    if (wants_file && std::isdigit(static_cast<unsigned char>(token[0])) != 0)
      linked += std::to_string(std::stoul(std::string(token)) + unit * kFilesInUnit);
    else if (is_made_up(token))
      linked += sim::message("{}$unit{}", token, unit);
    else
      linked += token;
    if (token != " " && token != "\t")
      wants_file = token == ".loc" || token == ".file" || token == "inlined_at";
  }
}

}  // namespace

std::string link(std::span<const std::string_view> units) {
  std::string linked(units.front());
  for (size_t unit = 1; unit < units.size(); ++unit) append_unit(linked, units[unit], unit);
  return linked;
}

}  // namespace ww::cudart
