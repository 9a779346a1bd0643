// Reads and writes a tile in memory, as far as it lies within its tensor.
//
// A global tile may pass any edge: what lies beyond reads as the fill value, and is not written.
// Each edge that the Analyzer cannot rule out costs a comparison for each run. A run stays one wide
// access, and goes element by element only where an edge falls within it.
#pragma once

#include "compiler/tile/tile.h"

namespace ww::compiler {

class ClippedTile {
 public:
  // Runs go along `dimension`. Without a `fill`, the site's own is taken, or else zero.
  ClippedTile(const TileSite& site, Tile tile, int dimension, const Expr& fill = {});

  const Tile& tile() const { return tile_; }
  bool fills_with_zeros() const { return !fill_; }

  // Has the accesses from here on start from one address, that of the element at `own`, so that
  // those at constant distances from it need no arithmetic of their own.
  void anchor(Builder& code, const Exprs& own);

  // These take the coordinates of a run's first element, and as many elements as the type holds.
  Expr read(const Exprs& at, Type type) const;
  // For a site with `atomic_add`, this adds.
  void write(Builder& code, const Exprs& at, const Expr& value) const;

  Expr address_of(const Exprs& at) const;
  Expr is_inside(const Exprs& at, int width) const;
  // How many of a run's elements are inside. Null if those may not be its first.
  Expr count_inside(const Exprs& at, int width) const;

 private:
  // A dimension of the buffer, along which the tile may pass an end.
  struct Edge {
    int dimension = 0;  // of the tile, or -1 where it has dropped that one
    Expr start;
    Expr size;
    Expr room;  // from the start to the end, unless it may start before
    bool may_start_before = false;
    uint64_t granule = 1;  // the ends are a multiple of this from the tile's start
  };

  const Edge* edge_within_runs(int width) const;
  Expr is_inside(const Edge& edge, const Exprs& at, int offset) const;
  Expr filled(Type type) const;
  void write_inside(Builder& code, const Exprs& at, const Expr& value) const;
  int width_of(Type type) const { return type.bits() / tile_.bits(); }
  // The fewest elements that can be reached by themselves.
  int unit() const { return std::max(8 / tile_.bits(), 1); }
  Exprs moved(Exprs at, int offset) const;
  std::pair<Buffer, Exprs> place_of(const Exprs& at) const;

  Tile tile_;
  int dimension_;
  Expr fill_;  // null for zero
  Location location_;
  const Target* target_;
  bool adds_;
  std::vector<Edge> edges_;
  Buffer anchored_;  // a view that starts at `anchor_`
  Exprs anchor_;
};

// The type in which `width` elements of `tile` travel as one access.
Type run_type(const Tile& tile, int width);

// Of the bits of `pieces`, which have one type and follow each other, the `index`th `type`.
Expr piece_of(std::span<const Expr> pieces, Type type, int64_t index);

// What traps if one of the site's tiles in shared memory or registers passes its buffer's edge.
Block edge_checks(const TileSite& site);

}  // namespace ww::compiler
