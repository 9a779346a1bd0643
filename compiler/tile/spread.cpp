#include "compiler/tile/spread.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"

namespace ww::compiler {
namespace {

using Digit = Spread::Digit;
using Digits = Spread::Digits;

// Repeats come after a pattern's own registers, and the last dimension's come first.
constexpr int64_t kFirstRepeat = int64_t{1} << 32;

int64_t extent_of(const Digits& digits) {
  int64_t extent = 1;
  for (const Digit& digit : digits) extent *= digit.extent;
  return extent;
}

// The fewest digits that give each thread the same coordinates.
Digits merged(const Digits& digits) {
  Digits result;
  for (const Digit& digit : digits) {
    if (!result.empty() && digit.stride == result.back().stride * result.back().extent) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back({digit.extent, digit.stride});
    }
  }
  return result;
}

// The least divisor of `threads` that is at least `wanted`, or else all of them.
int64_t threads_for(int64_t wanted, int64_t threads) {
  for (; wanted < threads; ++wanted) {
    if (threads % wanted == 0) return wanted;
  }
  return threads;
}

}  // namespace

Spread::Spread(std::vector<Digits> pattern, const Shape& shape, int threads)
    : dimensions_(std::move(pattern)), threads_(threads) {
  for (int d = 0; d < rank(); ++d) {
    const int64_t covered = extent_of(dimensions_[d]);
    dimensions_[d].push_back({(shape[d] + covered - 1) / covered, 0, kFirstRepeat + rank() - d});
    std::erase_if(dimensions_[d], [](const Digit& digit) { return digit.extent == 1; });
  }
}

Spread Spread::of(const Tile& tile, int threads) {
  std::vector<Digits> pattern;
  for (const Iters& run : *tile.runs) {
    Digits& digits = pattern.emplace_back();
    for (size_t i = run.size(); i-- > 0;) {
      const auto [extent, stride, axis] = run[i];
      digits.push_back(axis == Axis::m ? Digit{extent, 0, stride}
                                       : Digit{extent, stride * threads_per_step(axis)});
    }
  }
  return {std::move(pattern), tile.shape, threads};
}

Spread Spread::coalesced(const Shape& shape, int threads, int fastest, int64_t width, int64_t least,
                         bool may_pad) {
  std::vector<Digits> pattern(shape.size());
  int64_t taken = 1;
  const auto deal = [&](int d, int64_t run) {
    const int64_t runs = shape[d] / run;
    // Where there are rows enough, each stays in one warp, which can reduce it by itself.
    const bool is_a_warps = d == fastest && threads % kWarpThreads == 0 &&
                            product(shape) / shape[d] % (threads / kWarpThreads) == 0;
    const int64_t left = is_a_warps ? kWarpThreads : threads / taken;
    const int64_t count = may_pad ? threads_for(runs, left) : std::gcd(runs, left);
    pattern[d] = {{run}, {count, taken}};
    taken *= count;
  };
  width = std::gcd(width, shape[fastest]);
  while (width > least && product(shape) < width * threads) width /= 2;
  deal(fastest, width);
  for (int d = static_cast<int>(shape.size()); d-- > 0;) {
    if (d != fastest) deal(d, 1);
  }
  return {std::move(pattern), shape, threads};
}

Shape Spread::shape() const {
  Shape extents;
  std::ranges::transform(dimensions_, std::back_inserter(extents), extent_of);
  return extents;
}

Shape Spread::own_shape() const {
  Shape extents(rank(), 1);
  for (int d = 0; d < rank(); ++d) {
    for (const Digit& digit : digits(d)) extents[d] *= digit.stride == 0 ? digit.extent : 1;
  }
  return extents;
}

Iters Spread::iters(bool with_threads) const {
  // Where orders tie, as after a transposition, the later dimension is the faster.
  const auto stride_of = [&](int dimension, const Digit& digit) {
    int64_t stride = 1;
    for (int d = 0; d < rank(); ++d) {
      for (const Digit& other : digits(d)) {
        const bool is_faster =
            std::tuple(other.order, dimension, &other) < std::tuple(digit.order, d, &digit);
        stride *= other.stride == 0 && is_faster ? other.extent : 1;
      }
    }
    return stride;
  };
  Iters shard;
  for (int d = 0; d < rank(); ++d) {
    for (size_t i = digits(d).size(); i-- > 0;) {
      const Digit& digit = digits(d)[i];
      if (digit.stride == 0) shard.push_back({digit.extent, stride_of(d, digit), Axis::m});
      if (digit.stride != 0 && with_threads)
        shard.push_back({digit.extent, digit.stride, Axis::tx});
    }
  }
  return shard.empty() ? Iters{{}} : shard;
}

Iters Spread::replicas() const {
  Iters used = iters(true);
  std::erase_if(used, [](const Iter& iter) { return iter.axis == Axis::m; });
  std::ranges::sort(used, {}, &Iter::stride);
  used.push_back({1, threads_});
  Iters gaps;
  int64_t next = 1;
  for (const auto [extent, stride, axis] : used) {
    if (stride > next) gaps.push_back({stride / next, next, Axis::tx});
    next = stride * extent;
  }
  return gaps;
}

Layout Spread::layout() const { return Layout::checked(iters(true), replicas()); }
Layout Spread::own_layout() const { return Layout::checked(iters(false)); }

Expr Spread::coordinate(int dimension, const Expr& thread, const Expr& index) const {
  const int64_t registers = own_shape()[dimension];
  Expr of_thread = integer(0);
  Expr of_register = integer(0);
  int64_t weight = 1;
  int64_t below = 1;
  for (const auto [extent, stride, order] : digits(dimension)) {
    if (stride != 0) {
      of_thread = of_thread + thread / stride % extent * weight;
    } else {
      const Expr rest = index / below;
      below *= extent;
      of_register = of_register + (below == registers ? rest : rest % extent) * weight;
    }
    weight *= extent;
  }
  return of_thread + of_register;
}

int64_t Spread::replica_count() const {
  int64_t count = 1;
  for (const Iter& iter : replicas()) count *= iter.extent;
  return count;
}

Expr Spread::replica_of(const Expr& thread) const {
  Expr number = integer(0);
  int64_t weight = 1;
  for (const auto [extent, stride, axis] : replicas()) {
    number = number + thread / stride % extent * weight;
    weight *= extent;
  }
  return number;
}

Spread Spread::along(const Axes& axes) const {
  Spread result;
  result.threads_ = threads_;
  for (const int axis : axes)
    result.dimensions_.push_back(axis == kBroadcast ? Digits{} : digits(axis));
  return result;
}

bool Spread::deals_like(const Spread& other) const {
  return std::ranges::equal(dimensions_, other.dimensions_, {}, merged, merged);
}

}  // namespace ww::compiler
