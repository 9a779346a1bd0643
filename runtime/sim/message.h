#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace ww::sim {

std::string format_message(fmt::string_view format, fmt::format_args arguments);

// fmt::format, with fmt's machinery compiled once instead of in every file that words a finding.
template <class... Args>
std::string message(fmt::format_string<Args...> format, Args&&... arguments) {
  return format_message(format, fmt::make_format_args(arguments...));
}

// "1 arrival", "2 arrivals".
std::string count_of(int64_t count, std::string_view noun);

}  // namespace ww::sim
