#include "runtime/sim/message.h"

#include <fmt/format.h>

namespace ww::sim {

std::string format_message(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

std::string count_of(int64_t count, std::string_view noun) {
  return message("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace ww::sim
