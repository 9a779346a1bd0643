// How a tile's elements are dealt out to threads and their registers.
//
// It is a register layout, taken apart by dimension. Each coordinate is split into digits, and each
// digit counts either threads or registers. With 64 threads, the columns of an 8 x 64 tile might be
//
//   4 registers, then 16 threads apart by 1
//
// and its rows 4 threads apart by 16, then 2 registers. Threads that no digit tells apart hold the
// same elements. The digits may cover more than the tile, and what is over is padding.
#pragma once

#include "compiler/tile/tile.h"

namespace ww::compiler {

// For each dimension of one tile, the dimension of another that it follows, or kBroadcast.
using Axes = std::vector<int>;
constexpr int kBroadcast = -1;

class Spread {
 public:
  struct Digit {
    int64_t extent = 1;
    int64_t stride = 0;  // in threads; 0 counts registers
    int64_t order = 0;   // of registers, where the lowest is the fastest
    bool operator==(const Digit&) const = default;
  };
  using Digits = std::vector<Digit>;  // the fastest first

  Spread() = default;
  // Repeats `pattern` in further registers until it covers `shape`.
  Spread(std::vector<Digits> pattern, const Shape& shape, int threads);
  // Of a tile that has runs.
  static Spread of(const Tile& tile, int threads);
  // For memory in which `fastest` is contiguous: each thread takes runs of `width` along it, and
  // neighbours take neighbouring runs. A small tile has shorter ones, down to `least`. Unless it
  // `may_pad`, more threads may hold the same elements.
  static Spread coalesced(const Shape& shape, int threads, int fastest, int64_t width,
                          int64_t least = 1, bool may_pad = true);

  int rank() const { return static_cast<int>(dimensions_.size()); }
  int threads() const { return threads_; }
  const Digits& digits(int dimension) const { return dimensions_[dimension]; }
  // With its padding.
  Shape shape() const;
  // The shape of what each thread holds.
  Shape own_shape() const;

  Layout layout() const;
  // Of a thread's own registers, in `own_shape`.
  Layout own_layout() const;
  // Along `dimension`, of the element at `index` in `own_shape`.
  Expr coordinate(int dimension, const Expr& thread, const Expr& index) const;
  // How many threads hold each element, and which of those `thread` is.
  int64_t replica_count() const;
  Expr replica_of(const Expr& thread) const;

  // That of a tile whose dimensions follow these.
  Spread along(const Axes& axes) const;
  // Whether each thread holds the same elements, in whatever registers.
  bool deals_like(const Spread& other) const;

 private:
  Iters replicas() const;
  Iters iters(bool with_threads) const;

  std::vector<Digits> dimensions_;
  int threads_ = 1;
};

constexpr int64_t rounded_up(int64_t value, int64_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace ww::compiler
