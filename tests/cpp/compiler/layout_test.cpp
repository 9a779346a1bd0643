// The laws of the layout algebra, each checked at every element of many random layouts.
#include <algorithm>
#include <set>

#include "compiler/layout/hardware.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/compiler/random.h"

namespace ww::compiler {
namespace {

constexpr int kLayouts = 1500;

Layout random_layout(Random& random) {
  Layout layout;
  for (int64_t i = random.between(1, 4); i > 0; --i) {
    Iter iter{random.among<int64_t>({1, 2, 2, 3, 4, 6}), random.between(0, 20),
              random.among({Axis::m, Axis::m, Axis::laneid})};
    // Often continue the iter within, so that there is something to fuse.
    if (!layout.shard.empty() && random.one_in(2)) {
      const Iter& inner = layout.shard.front();
      iter = {iter.extent, inner.extent * inner.stride, inner.axis};
    }
    layout.shard.insert(layout.shard.begin(), iter);
  }
  layout.offset[Axis::m] = random.between(0, 3);
  return layout;
}

Shape random_shape(Random& random, int64_t size, size_t rank) {
  Shape shape(rank, 1);
  for (const int64_t prime : {2, 3}) {
    for (; size % prime == 0; size /= prime) {
      shape[random.between(0, static_cast<int64_t>(rank) - 1)] *= prime;
    }
  }
  return shape;
}

bool same_function(const Layout& a, const Layout& b) {
  bool same = a.size() == b.size();
  for (int64_t i = 0; same && i < a.size(); ++i) same = a.apply(i) == b.apply(i);
  return same;
}

TEST_CASE("a canonical layout is the same function, and cannot be made more canonical") {
  Random random(1);
  for (int i = 0; i < kLayouts; ++i) {
    const Layout layout = random_layout(random);
    INFO(to_string(layout));
    REQUIRE(same_function(layout, layout.canonical()));
    REQUIRE(layout.canonical().canonical() == layout.canonical());
  }
}

TEST_CASE("the span is one more than the largest coordinate") {
  Random random(2);
  for (int i = 0; i < kLayouts; ++i) {
    Layout layout = random_layout(random);
    if (i % 2 == 0) layout.swizzle = Swizzle(1, 2, 2, random.one_in(2));
    int64_t largest = 0;
    for (int64_t index = 0; index < layout.size(); ++index) {
      largest = std::max(largest, layout.apply(index)[Axis::m]);
    }
    INFO(to_string(layout));
    REQUIRE(layout.span(Axis::m) > largest);
    if (!layout.swizzle) REQUIRE(layout.span(Axis::m) == largest + 1);
  }
}

TEST_CASE("grouped, a layout is the sum of what each dimension's run gives") {
  Random random(3);
  int grouped = 0;
  for (int i = 0; i < kLayouts; ++i) {
    const Layout layout = random_layout(random);
    const Shape shape = random_shape(random, layout.size(), 2);
    const auto runs = layout.group(shape);
    if (!runs) continue;
    ++grouped;
    const Layout transposed = layout.permute(shape, std::array{1, 0}).value();
    bool holds = true;
    for (int64_t index = 0; index < layout.size(); ++index) {
      const int64_t row = index / shape[1];
      const int64_t column = index % shape[1];
      holds &= layout.apply(index) == compiler::apply((*runs)[0], row) +
                                          compiler::apply((*runs)[1], column) + layout.offset;
      holds &= layout.apply(index) == transposed.apply(column * shape[0] + row);
    }
    INFO(to_string(layout));
    REQUIRE(holds);
  }
  REQUIRE(grouped > kLayouts / 2);
}

TEST_CASE("a slice places each element where the whole does") {
  Random random(4);
  int sliced = 0;
  for (int i = 0; i < kLayouts; ++i) {
    Layout layout = random_layout(random);
    layout.swizzle = Swizzle(0, 1, 2);
    const Shape shape = random_shape(random, layout.size(), 2);
    std::vector<Range> box;
    for (const int64_t extent : shape) {
      const int64_t begin = random.between(0, extent - 1);
      box.push_back({begin, random.between(begin + 1, extent)});
    }
    const auto part = layout.slice(shape, box);
    if (!part) continue;
    ++sliced;
    const int64_t width = box[1].end - box[1].begin;
    bool holds = part->size() == (box[0].end - box[0].begin) * width;
    for (int64_t index = 0; index < part->size(); ++index) {
      holds &= part->apply(index) == layout.apply((box[0].begin + index / width) * shape[1] +
                                                  box[1].begin + index % width);
    }
    INFO(to_string(layout));
    REQUIRE(holds);
  }
  REQUIRE(sliced > kLayouts / 2);
}

TEST_CASE("a tiling repeats the inner layout at each of the outer's places, scaled by its span") {
  Random random(5);
  for (int i = 0; i < kLayouts / 10; ++i) {
    const Layout inner = random_layout(random);
    const Layout outer = random_layout(random);
    const Shape inner_shape = random_shape(random, inner.size(), 2);
    const Shape outer_shape = random_shape(random, outer.size(), 2);
    if (!inner.group(inner_shape) || !outer.group(outer_shape)) {
      REQUIRE_THROWS_AS(inner.tile(outer, outer_shape, inner_shape), std::invalid_argument);
      continue;
    }
    const Layout tiled = inner.tile(outer, outer_shape, inner_shape);
    bool holds = tiled.size() == inner.size() * outer.size();
    for (int probe = 0; probe < 50; ++probe) {
      const int64_t index = random.between(0, tiled.size() - 1);
      const int64_t row = index / (outer_shape[1] * inner_shape[1]);
      const int64_t column = index % (outer_shape[1] * inner_shape[1]);
      const Point within =
          inner.apply(row % inner_shape[0] * inner_shape[1] + column % inner_shape[1]);
      const Point place =
          outer.apply(row / inner_shape[0] * outer_shape[1] + column / inner_shape[1]);
      for (const Axis axis : {Axis::m, Axis::laneid}) {
        holds &= tiled.apply(index)[axis] == place[axis] * inner.span(axis) + within[axis];
      }
    }
    REQUIRE(holds);
  }
}

TEST_CASE("a swizzle is a linear, periodic involution") {
  Random random(6);
  for (int i = 0; i < kLayouts; ++i) {
    const auto bits = static_cast<int>(random.between(0, 3));
    const Swizzle swizzle(static_cast<int>(random.between(0, 4)), bits,
                          static_cast<int>(random.between(bits, 4)), random.one_in(2));
    const int64_t a = random.between(0, 1 << 16);
    const int64_t b = random.between(0, 1 << 16);
    REQUIRE(swizzle(swizzle(a)) == a);
    REQUIRE(swizzle(a ^ b) == (swizzle(a) ^ swizzle(b)));
    REQUIRE(swizzle(a + swizzle.period()) == swizzle(a) + swizzle.period());
  }
}

TEST_CASE("the hardware's swizzles permute byte addresses as the PTX manual says") {
  for (const int row_bytes : {32, 64, 128}) {
    for (const int bytes : {1, 2, 4}) {
      const Swizzle swizzle = hardware_swizzle(8 * bytes, row_bytes);
      REQUIRE(swizzled_row_bytes(swizzle, 8 * bytes) == row_bytes);
      bool holds = true;
      for (int64_t a = 0; a < 4096; a += bytes) {
        holds &= swizzle(a / bytes) * bytes == (a ^ (((a >> 7) & (row_bytes / 16 - 1)) << 4));
      }
      REQUIRE(holds);
    }
  }
}

TEST_CASE("a wgmma accumulator has the PTX manual's fragments") {
  constexpr int64_t kColumns = 24;
  const Layout layout = wgmma_accumulator_layout(64, kColumns);
  for (int64_t t = 0; t < 128; ++t) {
    for (int64_t j = 0; j < kColumns / 2; ++j) {
      const int64_t row = 16 * (t / 32) + t % 32 / 4 + 8 * (j / 2 % 2);
      const Point place = layout.apply(row * kColumns + 8 * (j / 4) + 2 * (t % 4) + j % 2);
      REQUIRE(std::array{place[Axis::wid_in_wg], place[Axis::laneid], place[Axis::m]} ==
              std::array{t / 32, t % 32, j});
    }
  }
}

}  // namespace
}  // namespace ww::compiler
