#include "compiler/layout/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>

namespace ww::compiler {
namespace {

constexpr std::array<std::string_view, kAxisCount> kAxisNames{
    "m",  "TLane", "TCol", "laneid", "warpid", "wid_in_wg", "tid_in_wg", "wgid",
    "tx", "bx",    "by",   "bz",     "cbx",    "cby",       "cbz"};

// Far above any memory, and far enough below 2^63 that sums of coordinates cannot overflow.
constexpr int64_t kLargest = int64_t{1} << 56;

int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > kLargest || result < -kLargest) {
    throw std::invalid_argument(fmt::format("{} x {} is too large for a layout", a, b));
  }
  return result;
}

Iters fused(std::span<const Iter> iters) {
  Iters result;
  for (const Iter& iter : iters) {
    if (iter.extent == 1) continue;
    if (!result.empty() && result.back().axis == iter.axis &&
        result.back().stride == iter.extent * iter.stride) {
      result.back() = {result.back().extent * iter.extent, iter.stride, iter.axis};
    } else {
      result.push_back(iter);
    }
  }
  return result;
}

void append(Iters& to, const Iters& iters) { to.insert(to.end(), iters.begin(), iters.end()); }

std::string step_text(int64_t stride, Axis axis) {
  return axis == Axis::m ? std::to_string(stride) : fmt::format("{} @ {}", stride, name_of(axis));
}

std::string iters_text(char letter, const Iters& iters) {
  std::vector<int64_t> extents;
  std::vector<std::string> strides;
  for (const Iter& iter : iters) {
    extents.push_back(iter.extent);
    strides.push_back(step_text(iter.stride, iter.axis));
  }
  if (iters.size() == 1) return fmt::format("{}[{} : {}]", letter, extents[0], strides[0]);
  return fmt::format("{}[({}) : ({})]", letter, fmt::join(extents, ", "), fmt::join(strides, ", "));
}

}  // namespace

std::string_view name_of(Axis axis) { return kAxisNames[static_cast<size_t>(axis)]; }

int64_t product(std::span<const int64_t> shape) {
  int64_t result = 1;
  for (const int64_t extent : shape) result = checked_product(result, extent);
  return result;
}

Point Point::operator+(const Point& other) const {
  Point sum = *this;
  for (size_t i = 0; i < kAxisCount; ++i) sum.coordinates[i] += other.coordinates[i];
  return sum;
}

Point apply(std::span<const Iter> iters, int64_t index) {
  Point point;
  for (size_t i = iters.size(); i-- > 0;) {
    const int64_t digit = i == 0 ? index : index % iters[i].extent;
    point[iters[i].axis] += checked_product(digit, iters[i].stride);
    index /= iters[i].extent;
  }
  return point;
}

Swizzle::Swizzle(int base, int bits, int shift, bool inner) {
  if (base < 0 || bits < 0 || shift < bits || int64_t{base} + bits + shift > 30) {
    throw std::invalid_argument(fmt::format(
        "a swizzle needs per_element >= 0, atom_len >= swizzle_len >= 0 and a sum of at most 30, "
        "but has per_element={}, swizzle_len={}, atom_len={}",
        base, bits, shift));
  }
  if (bits == 0) return;  // every identity compares equal
  this->base = base;
  this->bits = bits;
  this->shift = shift;
  this->inner = inner;
}

int64_t Swizzle::source_mask() const {
  return ((int64_t{1} << bits) - 1) << (inner ? base + shift : base);
}

int64_t Swizzle::operator()(int64_t offset) const {
  const int64_t source = offset & source_mask();
  return offset ^ (inner ? source >> shift : source << shift);
}

std::optional<Window> window(std::span<const Iter> run, int64_t extent) {
  Window result;
  for (size_t i = run.size(); i-- > 0 && extent > 1;) {
    const Iter& iter = run[i];
    if (extent <= iter.extent || i == 0) {
      result.iters.insert(result.iters.begin(), {extent, iter.stride, iter.axis});
      if (i > 0) result.period = result.granule * iter.extent;
      return result;
    }
    if (extent % iter.extent != 0) return std::nullopt;
    result.iters.insert(result.iters.begin(), iter);
    result.granule *= iter.extent;
    extent /= iter.extent;
  }
  if (extent != 1) return std::nullopt;
  return result;
}

Layout Layout::checked(Iters shard, Iters replica, Point offset, Swizzle swizzle) {
  Point reach;
  for (const Iters* iters : {&shard, &replica}) {
    int64_t size = 1;
    for (const Iter& iter : *iters) {
      if (iter.extent < 1) {
        throw std::invalid_argument(
            fmt::format("a layout's extents must be at least 1, but one is {}", iter.extent));
      }
      size = checked_product(size, iter.extent);
      reach[iter.axis] += std::abs(checked_product(iter.extent, iter.stride));
      checked_product(reach[iter.axis], 1);
    }
  }
  for (const int64_t coordinate : offset.coordinates) checked_product(coordinate, 1);
  return {std::move(shard), std::move(replica), offset, swizzle};
}

Layout Layout::row_major(std::span<const int64_t> shape) {
  Iters shard(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    shard[i] = {shape[i], stride, Axis::m};
    stride = checked_product(stride, shape[i]);
  }
  return checked(std::move(shard));
}

Point Layout::apply(int64_t index) const {
  Point point = compiler::apply(shard, index) + offset;
  point[Axis::m] = swizzle(point[Axis::m]);
  return point;
}

int64_t Layout::size() const {
  int64_t size = 1;
  for (const Iter& iter : shard) size *= iter.extent;
  return size;
}

int64_t Layout::span(Axis axis) const {
  int64_t last = offset[axis];
  for (const Iters* iters : {&shard, &replica}) {
    for (const Iter& iter : *iters) {
      if (iter.axis == axis) last += (iter.extent - 1) * std::max<int64_t>(iter.stride, 0);
    }
  }
  if (axis == Axis::m && swizzle) {
    // The swizzle can move an element anywhere within the block that its target bits span.
    const int64_t block = swizzle.inner ? swizzle.period() >> swizzle.shift : swizzle.period();
    last |= block - 1;
  }
  return last + 1;
}

bool Layout::uses(Axis axis) const {
  const auto on_axis = [&](const Iter& iter) { return iter.axis == axis; };
  return offset[axis] != 0 || std::ranges::any_of(shard, on_axis) ||
         std::ranges::any_of(replica, on_axis);
}

bool Layout::has_thread_axes() const {
  for (int i = 0; i < kAxisCount; ++i) {
    if (const auto axis = static_cast<Axis>(i); !is_memory_axis(axis) && uses(axis)) return true;
  }
  return false;
}

Layout Layout::canonical() const {
  Layout result{fused(shard), replica, offset, swizzle};
  if (result.shard.empty()) result.shard.emplace_back();
  std::ranges::sort(result.replica, {}, [](const Iter& iter) {
    return std::tuple(iter.axis, -iter.stride, iter.extent);
  });
  result.replica = fused(result.replica);
  return result;
}

std::optional<std::vector<Iters>> Layout::group(std::span<const int64_t> shape) const {
  if (product(shape) != size()) return std::nullopt;
  Iters rest = fused(shard);
  auto next = rest.begin();
  std::vector<Iters> runs;
  for (int64_t missing : shape) {
    if (missing < 1) return std::nullopt;
    Iters& run = runs.emplace_back();
    while (missing > 1) {
      if (missing % next->extent == 0) {
        missing /= next->extent;
        run.push_back(*next++);
      } else if (next->extent % missing == 0) {
        next->extent /= missing;
        run.push_back({missing, next->stride * next->extent, next->axis});
        missing = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  return runs;
}

Layout Layout::tile(const Layout& outer, std::span<const int64_t> outer_shape,
                    std::span<const int64_t> inner_shape) const {
  const auto outer_runs = outer.group(outer_shape);
  const auto inner_runs = group(inner_shape);
  if (outer.swizzle) throw std::invalid_argument("the outer layout of a tiling cannot be swizzled");
  if (!outer_runs || !inner_runs || outer_shape.size() != inner_shape.size()) {
    throw std::invalid_argument(fmt::format(
        "cannot tile {} as ({}) by {} as ({}): each layout must split into its shape, and the "
        "shapes must have one rank",
        to_string(*this), fmt::join(inner_shape, ", "), to_string(outer),
        fmt::join(outer_shape, ", ")));
  }
  const auto scaled = [&](Iters iters) {
    for (Iter& iter : iters) iter.stride = checked_product(iter.stride, span(iter.axis));
    return iters;
  };
  Layout result{{}, scaled(outer.replica), offset, swizzle};
  append(result.replica, replica);
  for (size_t i = 0; i < inner_shape.size(); ++i) {
    append(result.shard, scaled((*outer_runs)[i]));
    append(result.shard, (*inner_runs)[i]);
  }
  for (int i = 0; i < kAxisCount; ++i) {
    const auto axis = static_cast<Axis>(i);
    result.offset[axis] += checked_product(outer.offset[axis], span(axis));
  }
  return checked(result.shard, result.replica, result.offset, swizzle);
}

std::optional<Layout> Layout::slice(std::span<const int64_t> shape,
                                    std::span<const Range> box) const {
  if (box.size() != shape.size()) {
    throw std::invalid_argument(
        fmt::format("a slice of {} dimensions has {} ranges", shape.size(), box.size()));
  }
  const auto runs = group(shape);
  if (!runs) return std::nullopt;
  Layout result{{}, replica, offset, swizzle};
  for (size_t i = 0; i < shape.size(); ++i) {
    const auto [begin, end] = box[i];
    if (begin < 0 || end <= begin || end > shape[i]) {
      throw std::invalid_argument(
          fmt::format("[{}, {}) is not a part of a dimension of {}", begin, end, shape[i]));
    }
    const auto part = window((*runs)[i], end - begin);
    if (!part || begin % part->granule != 0) return std::nullopt;
    if (part->period != 0 && begin / part->period != (end - 1) / part->period) return std::nullopt;
    append(result.shard, part->iters);
    result.offset = result.offset + compiler::apply((*runs)[i], begin);
  }
  if (result.shard.empty()) result.shard.emplace_back();
  return result;
}

std::optional<Layout> Layout::permute(std::span<const int64_t> shape,
                                      std::span<const int> order) const {
  const auto runs = group(shape);
  if (!runs) return std::nullopt;
  Layout result{{}, replica, offset, swizzle};
  for (const int dimension : order) append(result.shard, runs->at(dimension));
  return result;
}

std::string to_string(const Layout& layout) {
  std::string text = iters_text('S', layout.shard);
  if (!layout.replica.empty()) text += " + " + iters_text('R', layout.replica);
  for (int i = 0; i < kAxisCount; ++i) {
    const auto axis = static_cast<Axis>(i);
    if (layout.offset[axis] != 0) text += " + " + step_text(layout.offset[axis], axis);
  }
  text = fmt::format("TileLayout({})", text);
  const Swizzle& swizzle = layout.swizzle;
  if (!swizzle) return text;
  return fmt::format("ComposeLayout({}, {}, {}, {}{})", swizzle.base, swizzle.bits, swizzle.shift,
                     text, swizzle.inner ? "" : ", swizzle_inner=False");
}

}  // namespace ww::compiler
