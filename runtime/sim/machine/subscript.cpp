#include "runtime/sim/machine/subscript.h"

#include <algorithm>
#include <ranges>

#include "runtime/sim/message.h"

namespace ww::sim {

std::optional<std::string> subscript(const Arrangement& arrangement, int64_t place,
                                     size_t dropped) {
  const auto& [shape, digits, swizzle_mask, swizzle_shift] = arrangement;
  if (digits.empty() || place < 0 || std::ranges::any_of(shape, [](int64_t n) { return n < 1; }))
    return std::nullopt;
  place ^= (place & swizzle_mask) >> (swizzle_shift & 63);

  // Each digit, with what one step of it adds to the row-major index.
  std::vector<std::pair<Arrangement::Digit, uint64_t>> weighted;
  uint64_t weight = 1;
  for (const Arrangement::Digit& digit : std::views::reverse(digits)) {
    if (digit.extent > 1 && digit.stride > 0) weighted.emplace_back(digit, weight);
    weight *= digit.extent;
  }
  std::ranges::sort(weighted, std::greater{}, [](const auto& entry) { return entry.first.stride; });

  uint64_t index = 0;
  for (const auto& [digit, step] : weighted) {
    if (place / digit.stride >= digit.extent) return std::nullopt;
    index += place / digit.stride * step;
    place %= digit.stride;
  }
  if (place != 0) return std::nullopt;

  std::string text;
  for (size_t d = shape.size(); d-- > 0; index /= shape[d])
    if (d + dropped < shape.size())
      text = message("{}{}{}", index % shape[d], text.empty() ? "" : ", ", text);
  return text.empty() ? text : message("[{}]", text);
}

}  // namespace ww::sim
