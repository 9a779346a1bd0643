#include "compiler/tile/fragment.h"

#include <algorithm>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

constexpr std::array kThreadAxes{Axis::laneid,    Axis::warpid, Axis::wid_in_wg,
                                 Axis::tid_in_wg, Axis::wgid,   Axis::tx};

}  // namespace

int threads_per_step(Axis axis) {
  if (axis == Axis::warpid || axis == Axis::wid_in_wg) return kWarpThreads;
  return axis == Axis::wgid ? kWarpgroupThreads : 1;
}

Expr ThreadDigit::of(const Expr& thread) const { return thread / stride % extent; }

Fragment::Fragment(const std::vector<Iters>& runs, const Iters& replica) : rank_(runs.size()) {
  for (size_t dimension = 0; dimension < rank_; ++dimension) {
    int64_t weight = 1;
    for (size_t i = runs[dimension].size(); i-- > 0;) {
      const auto [extent, stride, axis] = runs[dimension][i];
      (axis == Axis::m ? register_digits_ : thread_digits_)
          .push_back(
              {static_cast<int>(dimension), weight, extent, stride * threads_per_step(axis)});
      weight *= extent;
    }
  }
  for (const auto [extent, stride, axis] : replica) {
    if (axis != Axis::m && extent > 1) {
      thread_digits_.push_back({-1, 0, extent, stride * threads_per_step(axis)});
    }
  }
  std::ranges::sort(thread_digits_, {}, &Digit::stride);
  std::ranges::sort(register_digits_, {}, &Digit::stride);

  for (const Digit& digit : thread_digits_) {
    const bool follows = digit.stride == threads_ && digit.extent <= kMaxThreads;
    threads_ = follows && threads_ <= kMaxThreads ? threads_ * static_cast<int>(digit.extent) : 0;
  }
  slots_.push_back({0, Shape(rank_)});
  for (const Digit& digit : register_digits_) {
    const size_t below = slots_.size();
    for (size_t i = below; i < below * digit.extent; ++i) {
      Slot slot = slots_[i - below];
      slot.index += digit.stride;
      slot.coordinates[digit.dimension] += digit.weight;
      slots_.push_back(std::move(slot));
    }
  }
}

OrRefusal<Fragment> Fragment::of(const Tile& tile, const Analyzer& known) {
  if (auto refusal = irregular(tile)) return *refusal;
  int64_t slots = 1;
  for (const Iter& iter : tile.layout().shard) slots *= iter.axis == Axis::m ? iter.extent : 1;
  if (slots > kMostHeldElements) {
    return refuse("each thread would hold {} elements of {}, and the limit is {}", slots,
                  tile.name(), kMostHeldElements);
  }
  Fragment fragment(*tile.runs, tile.buffer->layout->replica);
  const bool starts_at_thread_0 = std::ranges::all_of(
      kThreadAxes, [&](Axis axis) { return constant_value(tile.start(axis), known) == 0; });
  if (fragment.threads_ == 0 || !starts_at_thread_0) {
    return refuse("this slice of {} is not spread over consecutive threads from the first",
                  tile.name());
  }
  return fragment;
}

Fragment Fragment::of(const Layout& layout, const Shape& shape) {
  return {layout.group(shape).value(), layout.replica};
}

std::optional<int64_t> Fragment::register_at(const Shape& coordinates) const {
  // No dimension's digits come to more than its coordinate, so one sum tells whether all match.
  int64_t unmatched = std::accumulate(coordinates.begin(), coordinates.end(), int64_t{0});
  int64_t index = 0;
  for (const auto& [dimension, weight, extent, stride] : register_digits_) {
    const int64_t digit = coordinates[dimension] / weight % extent;
    index += digit * stride;
    unmatched -= digit * weight;
  }
  return unmatched == 0 ? std::optional(index) : std::nullopt;
}

Shape Fragment::coordinates(int thread) const {
  Shape result(rank_);
  for (const auto& [dimension, weight, extent, stride] : thread_digits_) {
    if (dimension >= 0) result[dimension] += thread / stride % extent * weight;
  }
  return result;
}

Exprs Fragment::coordinates(const Expr& thread) const {
  Exprs result(rank_, integer(0));
  for (const auto& [dimension, weight, extent, stride] : thread_digits_) {
    if (dimension >= 0) result[dimension] = result[dimension] + thread / stride % extent * weight;
  }
  return result;
}

Exprs Fragment::coordinates(const Expr& thread, const Expr& index) const {
  Exprs result = coordinates(thread);
  for (const auto& [dimension, weight, extent, stride] : register_digits_) {
    if (stride != 0) result[dimension] = result[dimension] + index / stride % extent * weight;
  }
  return result;
}

std::vector<ThreadDigit> Fragment::threads_along(int dimension) const {
  std::vector<ThreadDigit> digits;
  for (const Digit& digit : thread_digits_) {
    if (digit.dimension == dimension && digit.extent > 1)
      digits.push_back({digit.stride, digit.extent});
  }
  return digits;
}

Expr Fragment::is_first_replica(const Expr& thread) const {
  Expr digits = integer(0);
  for (const auto& [dimension, weight, extent, stride] : thread_digits_) {
    if (dimension < 0) digits = digits + thread / stride % extent;
  }
  return digits < 1;
}

Fragment::Run Fragment::run() const {
  if (register_digits_.empty()) return {};
  const Digit& first = register_digits_[0];
  return {first.dimension, first.stride == 1 && first.weight == 1 ? first.extent : 1};
}

Registers::Registers(const Tile& tile, Builder& code)
    : code_(code), array_(flattened(tile.buffer)), first_(tile.start(Axis::m)) {
  if (array_ != tile.buffer) code.alias(array_, tile.buffer);
}

Expr Registers::read(int64_t index, std::optional<Type> type) const {
  return load(array_, {first_ + index}, type);
}

void Registers::write(int64_t index, const Expr& value) const {
  code_.store_raw(array_, {first_ + index}, value);
}

Region Registers::span(int64_t index, int64_t count) const {
  return {array_, {{first_ + index, integer(count)}}};
}

OrRefusal<Fragment> shared_by_scope(const Tile& tile, const TileSite& site) {
  auto fragment = Fragment::of(tile, site.known);
  if (fragment && fragment->threads() != site.threads()) {
    return refuse("the layout of {} spreads it over {} threads, but {} runs on {}", tile.name(),
                  fragment->threads(), spelling_of(site.op), site.threads());
  }
  return fragment;
}

Exprs named(Builder& code, Exprs coordinates) {
  for (size_t i = 0; i < coordinates.size(); ++i) {
    coordinates[i] = code.let(i + 1 == coordinates.size() ? "column" : "row", coordinates[i]);
  }
  return coordinates;
}

Exprs operator+(Exprs coordinates, const Shape& offset) {
  for (size_t i = 0; i < offset.size(); ++i) coordinates[i] = coordinates[i] + offset[i];
  return coordinates;
}

}  // namespace ww::compiler
