// Writes code for tiles whose spreads are known, and whose buffers may be larger than they are.
#pragma once

#include "compiler/ir/ops.h"
#include "compiler/values/tile_values.h"

namespace ww::compiler {

struct LaidTile {
  Buffer buffer;  // with the spread's layout, and its padding
  Spread spread;
  Shape shape;

  bool is_padded() const { return shape != spread.shape(); }
};

class SpreadCode {
 public:
  SpreadCode(Builder& code, Scope scope, const Kernel& kernel);

  // A new tile that is like `model`, but for its spread.
  LaidTile allocate(const LaidTile& model, const Spread& spread) const;

  // One of the calling thread's elements of a step.
  struct Element {
    Exprs indices;  // within its own part
    Exprs coordinates;
    Expr is_inside;  // and not padding

    // Of the element in a tile's own part.
    Exprs along(const Axes& axes) const;
  };
  void for_each(const Spread& spread, const Shape& shape,
                const std::function<void(const Element&)>& body) const;
  // The calling thread's elements of `tile`, in the shape of its spread's own part.
  Buffer own_part(const LaidTile& tile) const;
  Expr is_first_replica(const Spread& spread) const { return spread.replica_of(thread_) < 1; }

  void convert(const LaidTile& to, const LaidTile& from) const;
  // A copy of `tile` with `value` in its padding.
  LaidTile masked(const LaidTile& tile, const Expr& value) const;
  // Runs `copy`, whose other operand is `memory`, on a padded tile.
  void copy_padded(const TileOp& copy, const LaidTile& tile, const Region& memory,
                   bool loads) const;

 private:
  void copy_by_element(const LaidTile& tile, const Region& memory, bool loads,
                       bool adds = false) const;

  Builder& code_;
  Scope scope_;
  Expr thread_;
};

}  // namespace ww::compiler
