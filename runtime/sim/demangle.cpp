#include "runtime/sim/demangle.h"

#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>

namespace ww::sim {
namespace {

constexpr size_t kLongestName = 80;

// The last name outside any brackets, and its template arguments if they are short.
std::string innermost(std::string_view text) {
  size_t begin = 0;
  size_t end = text.size();
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (depth == 0 && text.substr(i).starts_with("operator"))
      return std::string(text.substr(i, text.find('(', i + sizeof("operator")) - i));
    if (depth == 0 && (c == ':' || (c == ' ' && end == text.size()))) {
      begin = i + 1;
      end = text.size();
    }
    if (depth == 0 && c == '(' && i > begin) end = i;
    if (c == '(' || c == '<' || c == '{') ++depth;
    if (c == ')' || c == '>' || c == '}') --depth;
  }
  const std::string_view name = text.substr(begin, end - begin);
  if (name.size() <= kLongestName || !name.ends_with('>')) return std::string(name);
  return std::string(name.substr(0, name.find('<'))) + "<...>";
}

// The C++ library gives up on a long name, such as any of CUTLASS's. Its start can still be read:
// scopes, each after its length, down to the first template.
std::string first_template(std::string_view symbol) {
  std::string_view rest = symbol.substr(std::min(symbol.find_first_not_of("_ZNKL"), symbol.size()));
  std::string_view name;
  for (size_t length = 0;; rest.remove_prefix(name.size())) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), length);
    if (error != std::errc{}) break;
    rest.remove_prefix(end - rest.data());
    name = rest.substr(0, length);
  }
  return !name.empty() && rest.starts_with('I') ? std::string(name) + "<...>" : std::string(symbol);
}

}  // namespace

std::string demangle(std::string_view symbol) {
  if (!symbol.starts_with("_Z")) return std::string(symbol);
  // nvcc tells copies of a variable apart by a suffix.
  const std::string mangled(symbol.substr(0, symbol.find("_$_")));
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? innermost(text.get()) : first_template(mangled);
}

}  // namespace ww::sim
