// A CTA's matrix in registers, as one of its warpgroups sees it: blocks of neighbouring rows, over
// one run of columns. The tensor cores and tensor memory are reached a warpgroup at a time.
#pragma once

#include "compiler/tile/tile.h"

namespace ww::compiler {

class WarpgroupPart {
 public:
  static OrRefusal<WarpgroupPart> of(const TileSite& site, const Tile& tile, int64_t block_rows,
                                     Builder& code);

  size_t blocks() const { return rows_.size(); }
  int64_t columns() const { return *registers_->shape[1].constant(); }
  Region registers(size_t block) const;
  // Within the whole matrix, for the calling thread's warpgroup.
  Expr first_row(size_t block) const;
  const Expr& first_column() const { return corner_[1]; }

  bool has_rows_of(const WarpgroupPart& other) const;

 private:
  Buffer registers_;
  Exprs corner_;
  std::vector<int64_t> rows_;  // where each block starts, from the corner
};

}  // namespace ww::compiler
