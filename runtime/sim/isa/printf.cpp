#include "runtime/sim/isa/printf.h"

#include <array>
#include <cstdio>

#include "runtime/sim/machine/memory_access.h"

namespace ww::sim {
namespace {

template <class T>
T next(Warp& warp, int lane, uint64_t& address) {
  address = (address + sizeof(T) - 1) / sizeof(T) * sizeof(T);
  T value;
  const Location location = locate(warp, lane, Space::generic, address, {sizeof(T), 1, false});
  std::memcpy(&value, location.data, sizeof(T));
  if (location.is_local())
    if (const Undefined undefined = warp.local_memory.undefined(lane, location.address, sizeof(T)))
      report_unwritten(warp, lane_bit(lane), undefined.origin, "printed");
  address += sizeof(T);
  return value;
}

template <class T>
std::string print(const std::string& specification, T value) {
  std::array<char, 1024> text{};
  std::snprintf(text.data(), text.size(), specification.c_str(), value);
  return text.data();
}

// A width or a precision of billions would keep the host's printf busy for as long.
std::string with_short_numbers(std::string_view flags) {
  constexpr int kMostDigits = 4;
  std::string kept;
  int digits = 0;
  for (const char c : flags) {
    digits = c >= '0' && c <= '9' ? digits + 1 : 0;
    if (digits <= kMostDigits) kept += c;
  }
  return kept;
}

}  // namespace

std::string read_string(Warp& warp, int lane, uint64_t address) {
  std::string text;
  while (const char c = next<char>(warp, lane, address)) text += c;
  return text;
}

std::string device_printf(Warp& warp, int lane, uint64_t format, uint64_t arguments) {
  const std::string pattern = read_string(warp, lane, format);
  std::string text;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const size_t size =
        pattern[at] == '%' ? pattern.find_first_not_of("-+ #.0123456789", at + 1) : at;
    const size_t letter = pattern.find_first_not_of("hlz", size);
    if (pattern[at] != '%' || letter == std::string::npos) {
      text += pattern[at];
      continue;
    }
    // The host's printf sees only a specification that is rebuilt here, with a value to match.
    const std::string flags = with_short_numbers(std::string_view(pattern).substr(at, size - at));
    const char conversion = pattern[letter];
    const auto is = [&](std::string_view set) {
      return set.find(conversion) != std::string_view::npos;
    };
    const bool is_long = letter > size && pattern[size] != 'h';
    if (is("aAeEfFgG"))
      text += print(flags + conversion, next<double>(warp, lane, arguments));
    else if (is("diouxX") && is_long)
      text += print(flags + "ll" + conversion, next<long long>(warp, lane, arguments));
    else if (is("diouxXc"))
      text += print(flags + conversion, next<int>(warp, lane, arguments));
    else if (is("p"))
      text += print(flags + "#llx", next<long long>(warp, lane, arguments));
    else if (is("s"))
      text += print(flags + 's',
                    read_string(warp, lane, next<uint64_t>(warp, lane, arguments)).c_str());
    else
      text += conversion;
    at = letter;
  }
  return text;
}

}  // namespace ww::sim
