// Layouts: where each element of a logical tile lives.
//
// A layout sends a flat, row-major index to a point on named axes. The index is split into digits,
// one for each iter of the shard (the last is the fastest), and each digit steps along its iter's
// axis. With
//
//   S[(8, 4, 2) : (4@laneid, 1@laneid, 1)]
//
// index 19 has the digits (2, 1, 1), so it is register 1 of lane 2*4 + 1*1 = 9.
//
// Replica iters add further copies of every element, the offset moves them all, and the swizzle
// then permutes the `m` axis. Misuse throws std::invalid_argument.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ww::compiler {

// Memory axes count elements. The others count threads, warps, warpgroups and CTAs.
enum class Axis : uint8_t {
  m,
  TLane,
  TCol,
  laneid,
  warpid,
  wid_in_wg,
  tid_in_wg,
  wgid,
  tx,
  bx,
  by,
  bz,
  cbx,
  cby,
  cbz,
};
constexpr int kAxisCount = static_cast<int>(Axis::cbz) + 1;

std::string_view name_of(Axis axis);
constexpr bool is_memory_axis(Axis axis) { return axis <= Axis::TCol; }

using Shape = std::vector<int64_t>;
int64_t product(std::span<const int64_t> shape);

struct Iter {
  int64_t extent = 1;
  int64_t stride = 1;
  Axis axis = Axis::m;
  bool operator==(const Iter&) const = default;
};
using Iters = std::vector<Iter>;

// A coordinate on every axis.
struct Point {
  std::array<int64_t, kAxisCount> coordinates{};

  int64_t& operator[](Axis axis) { return coordinates[static_cast<size_t>(axis)]; }
  int64_t operator[](Axis axis) const { return coordinates[static_cast<size_t>(axis)]; }
  Point operator+(const Point& other) const;
  bool operator==(const Point&) const = default;
};

// Where `iters` send `index`. The first digit does not wrap.
Point apply(std::span<const Iter> iters, int64_t index);

// XORs `bits` bits at position `base + shift` into those at `base`. It is its own inverse, and
// linear: swizzle(a ^ b) == swizzle(a) ^ swizzle(b).
struct Swizzle {
  int base = 0;
  int bits = 0;
  int shift = 0;
  bool inner = true;  // false XORs the low bits into the high ones

  Swizzle() = default;
  Swizzle(int base, int bits, int shift, bool inner = true);

  int64_t operator()(int64_t offset) const;
  int64_t source_mask() const;
  // Offsets that differ by a multiple of this are permuted alike.
  int64_t period() const { return bits == 0 ? 1 : int64_t{1} << (base + bits + shift); }
  explicit operator bool() const { return bits != 0; }
  bool operator==(const Swizzle&) const = default;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// `extent` consecutive indices of a run of iters. Wherever the window starts,
//
//   apply(run, start + i) == apply(run, start) + apply(iters, i)
//
// provided that start is a multiple of `granule`, and that the window does not cross a multiple of
// `period` (0: none).
struct Window {
  Iters iters;
  int64_t granule = 1;
  int64_t period = 0;
};
std::optional<Window> window(std::span<const Iter> run, int64_t extent);

struct Layout {
  Iters shard;
  Iters replica;
  Point offset;
  Swizzle swizzle;

  // Refuses extents below 1, and layouts too large to evaluate without overflow.
  static Layout checked(Iters shard, Iters replica = {}, Point offset = {}, Swizzle swizzle = {});
  static Layout row_major(std::span<const int64_t> shape);

  // The first copy of element `index`.
  Point apply(int64_t index) const;

  int64_t size() const;
  // The largest coordinate on `axis`, plus one.
  int64_t span(Axis axis) const;
  bool uses(Axis axis) const;
  bool has_thread_axes() const;

  // The same function with the fewest iters.
  Layout canonical() const;

  // The same function as one run of iters for each dimension of `shape`, if it splits so.
  std::optional<std::vector<Iters>> group(std::span<const int64_t> shape) const;

  // A grid of copies of this layout: each element of `outer` stands for a whole inner tile.
  Layout tile(const Layout& outer, std::span<const int64_t> outer_shape,
              std::span<const int64_t> inner_shape) const;

  // The layout of a box within `shape`, if strides can describe it.
  std::optional<Layout> slice(std::span<const int64_t> shape, std::span<const Range> box) const;

  // The layout of the tile whose dimension i is this one's dimension order[i].
  std::optional<Layout> permute(std::span<const int64_t> shape, std::span<const int> order) const;

  bool operator==(const Layout&) const = default;
};

// As it is written in Python.
std::string to_string(const Layout& layout);

}  // namespace ww::compiler
