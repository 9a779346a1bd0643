#include "runtime/cuda/targets.h"

#include <fmt/format.h>

#include <charconv>
#include <stdexcept>
#include <utility>

namespace ww::cuda {
namespace {

struct Target {
  std::pair<int, int> capability;
  std::string_view suffix;
};

Target parse(std::string_view name) {
  if (name.starts_with("sm_")) {
    int number = 0;
    const char* end = name.data() + name.size();
    const std::string_view suffix(std::from_chars(name.data() + 3, end, number).ptr, end);
    if (number >= 10 && (suffix.empty() || suffix == "a" || suffix == "f")) {
      return {{number / 10, number % 10}, suffix};
    }
  }
  throw std::invalid_argument(fmt::format("'{}' is not a target; one looks like sm_90a", name));
}

}  // namespace

bool runs(int major, int minor, std::string_view target) {
  const auto [needed, suffix] = parse(target);
  if (suffix == "a") return std::pair(major, minor) == needed;
  return std::pair(major, minor) >= needed && (major == needed.first || suffix != "f");
}

bool runs_cubin(int major, int minor, std::string_view target) {
  return runs(major, minor, target) && major == parse(target).capability.first;
}

}  // namespace ww::cuda
