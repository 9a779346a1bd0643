// The scale factors of a block-scaled product, as tcgen05.mma finds them in tensor memory.
//
// Row i's scales lie in lane i % 32, in the bytes of column i / 32, and each warp's quarter of the
// lanes has a copy. An instruction reads 1, 2 or 4 bytes of each such cell, from the byte that its
// descriptor names.
#pragma once

#include "compiler/tile/gemm.h"

namespace ww::compiler {

class BlockScales {
 public:
  // Takes the operand `name`, which has a row for each of `rows`, and spreads its columns over K.
  static OrRefusal<BlockScales> of(const TileSite& site, std::string_view name, int64_t rows,
                                   const Product& product, Builder& code);

  DType dtype() const { return tile_.buffer->element.dtype; }
  int64_t block() const { return block_; }  // how many values share a scale

  // For the instruction that starts at `k`: the address of row 0's cell, and the byte within it.
  Expr address(int64_t k) const;
  Expr first_byte(int64_t k) const;

 private:
  int64_t offset(int64_t scale) const;

  Tile tile_;
  int64_t block_ = 0;
  Expr base_;   // of the buffer
  Expr start_;  // the tile's first byte along its lane
};

}  // namespace ww::compiler
