#include "runtime/sim/machine/subscript.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

struct Digit : Arrangement::Digit {
  uint64_t weight;  // what one step adds to the row-major index
  int64_t below;    // how far the digits of lesser stride reach together
};

// By falling stride. Nothing need reach beyond `place`, which keeps the sums from overflowing.
std::vector<Digit> digits_of(const Arrangement& arrangement, int64_t place) {
  std::vector<Digit> digits;
  uint64_t weight = 1;
  for (const Arrangement::Digit& digit : std::views::reverse(arrangement.digits)) {
    if (digit.extent > 1 && digit.stride >= 0) digits.push_back({digit, weight, 0});
    weight *= digit.extent;
  }
  std::ranges::sort(digits, std::greater{}, &Digit::stride);
  int64_t reach = 0;
  for (Digit& digit : std::views::reverse(digits)) {
    digit.below = reach;
    const bool reaches_place = digit.stride > (place - reach) / (digit.extent - 1);
    reach = reaches_place ? place : reach + (digit.extent - 1) * digit.stride;
  }
  return digits;
}

// A layout that does not overlap leaves one choice for each digit. Others are searched for a while.
struct Search {
  std::vector<uint64_t> indices;
  int steps_left = 4096;

  void visit(std::span<const Digit> digits, int64_t place, uint64_t index) {
    if (digits.empty()) {
      if (place == 0) indices.push_back(index);
      return;
    }
    const Digit& digit = digits.front();
    int64_t first = 0;
    int64_t last = digit.extent - 1;
    if (digit.stride > 0) {
      if (place > digit.below) first = (place - digit.below - 1) / digit.stride + 1;
      last = std::min(last, place / digit.stride);
    }
    for (int64_t i = first; i <= last && indices.size() < 2 && steps_left-- > 0; ++i)
      visit(digits.subspan(1), place - i * digit.stride, index + i * digit.weight);
  }
};

std::string text_of(uint64_t index, const std::vector<int64_t>& shape, size_t dropped) {
  std::string text;
  for (size_t d = shape.size(); d-- > 0; index /= shape[d])
    if (d + dropped < shape.size())
      text = message("{}{}{}", index % shape[d], text.empty() ? "" : ", ", text);
  return text.empty() ? text : message("[{}]", text);
}

}  // namespace

std::vector<std::string> subscripts(const Arrangement& arrangement, int64_t place, size_t dropped) {
  const auto& [shape, digits, swizzle_mask, swizzle_shift] = arrangement;
  if (digits.empty() || place < 0 || std::ranges::any_of(shape, [](int64_t n) { return n < 1; }))
    return {};
  place ^= (place & swizzle_mask) >> (swizzle_shift & 63);

  Search search;
  search.visit(digits_of(arrangement, place), place, 0);
  std::vector<std::string> texts;
  texts.reserve(search.indices.size());
  for (const uint64_t index : search.indices) texts.push_back(text_of(index, shape, dropped));
  return texts;
}

}  // namespace ww::sim
