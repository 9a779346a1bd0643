#include "runtime/artifact/footprint.h"

#include <algorithm>
#include <vector>

namespace ww {
namespace {

// Places are counted in bits, for the sake of 4-bit elements.
using Bits = __int128;

// Any of the offsets 0, stride, ... last * stride.
struct Step {
  Bits stride = 1;
  Bits last = 0;
};
using Steps = std::vector<Step>;

Bits start_of(const TensorArgument& tensor) { return Bits{tensor.address} * 8; }

Bits span_of(const TensorArgument& tensor) {
  Bits last = 0;
  for (int d = 0; d < tensor.rank; ++d) last += Bits{tensor.shape[d] - 1} * tensor.strides[d];
  return (last + 1) * bits_of(tensor.dtype);
}

// Each `unit` bits of the tensor lie at a sum of one offset from each step.
void add_steps(Steps& steps, const TensorArgument& tensor, int unit) {
  const int bits = bits_of(tensor.dtype);
  steps.push_back({unit, bits / unit - 1});
  for (int d = 0; d < tensor.rank; ++d)
    steps.push_back({Bits{tensor.strides[d]} * bits, tensor.shape[d] - 1});
}

// The same sums from the fewest steps, the shortest first.
Steps merged(Steps steps) {
  std::erase_if(steps, [](const Step& step) { return step.stride == 0 || step.last == 0; });
  std::ranges::sort(steps, [](const Step& a, const Step& b) { return a.stride < b.stride; });
  Steps fewer;
  for (const Step& step : steps) {
    const Bits ratio = fewer.empty() ? 0 : step.stride / fewer.back().stride;
    if (ratio != 0 && step.stride % fewer.back().stride == 0 && ratio <= fewer.back().last + 1) {
      fewer.back().last += step.last * ratio;
    } else {
      fewer.push_back(step);
    }
  }
  return fewer;
}

Bits gcd(Bits a, Bits b) { return b == 0 ? a : gcd(b, a % b); }

bool can_sum_to(std::span<const Step> steps, Bits target, int& tries_left) {
  if (steps.empty()) return target == 0;
  const Step& longest = steps.back();
  const auto others = steps.first(steps.size() - 1);
  Bits reach = 0;
  Bits divisor = longest.stride;
  for (const Step& step : others) {
    reach += step.last * step.stride;
    divisor = gcd(divisor, step.stride);
  }
  if (target % divisor != 0) return false;
  for (Bits i = std::min(target / longest.stride, longest.last);
       i >= 0 && target - i * longest.stride <= reach; --i) {
    --tries_left;
    if (tries_left < 0 || can_sum_to(others, target - i * longest.stride, tries_left)) return true;
  }
  return false;
}

}  // namespace

bool overlap(const TensorArgument& a, const TensorArgument& b) {
  // With b's offsets counted back from its end, a shared place makes all the offsets sum to this.
  const Bits distance = start_of(b) + span_of(b) - start_of(a);
  if (distance <= 0 || distance >= span_of(a) + span_of(b) || a.is_empty() || b.is_empty())
    return false;
  const int unit = static_cast<int>(gcd(gcd(bits_of(a.dtype), bits_of(b.dtype)), distance));
  Steps steps;
  add_steps(steps, a, unit);
  add_steps(steps, b, unit);
  int tries_left = 1 << 16;
  return can_sum_to(merged(std::move(steps)), distance - unit, tries_left);
}

bool coincide(const TensorArgument& a, const TensorArgument& b) {
  bool is_same = a.address == b.address && a.rank == b.rank && bits_of(a.dtype) == bits_of(b.dtype);
  for (int d = 0; is_same && d < a.rank; ++d) {
    is_same = a.shape[d] == b.shape[d] && (a.shape[d] == 1 || a.strides[d] == b.strides[d]);
  }
  return is_same;
}

bool reaches_outside(const TensorMap& map, const TensorArgument& tensor) {
  const Bits start = Bits{map.address} * 8 - start_of(tensor);
  const Bits row = Bits{map.extents[0]} * bits_of(map.dtype);
  Bits end = start + row;
  for (int d = 1; d < map.rank; ++d) end += Bits{map.extents[d] - 1} * map.byte_strides[d] * 8;
  if (end / 8 > std::numeric_limits<uint64_t>::max()) return false;
  if (start < 0 || end > span_of(tensor)) return true;

  // Each of the map's steps is spelled in the tensor's, and uses some of them up.
  Steps left;
  add_steps(left, tensor, 1);
  left = merged(std::move(left));
  const auto take = [&](Bits offset, Bits times) {
    for (auto step = left.rbegin(); step != left.rend(); offset %= (step++)->stride) {
      step->last -= offset / step->stride * times;
    }
  };
  take(start, 1);
  take(1, row - 1);
  for (int d = 1; d < map.rank; ++d) take(Bits{map.byte_strides[d]} * 8, map.extents[d] - 1);
  return std::ranges::any_of(left, [](const Step& step) { return step.last < 0; });
}

}  // namespace ww
