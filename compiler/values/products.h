// Which unit makes a product of tile values, and how it wants its operands and its result.
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

enum class Unit : uint8_t { tcgen05, wgmma, mma, fma };

// What `dispatch=` selects it by.
std::string_view name_of(Unit unit);

class ProductPlan {
 public:
  // For the unit that `op` names, or else the target's best.
  ProductPlan(const TileOp& op, const Kernel& kernel, const Target& target);

  Unit unit() const { return unit_; }
  // These three are padded to what the unit takes.
  int64_t rows() const { return result_.shape()[0]; }
  int64_t columns() const { return result_.shape()[1]; }
  int64_t depth() const { return depth_; }
  // The columns that one warp or warpgroup makes.
  int64_t own_columns() const { return columns() / across_; }

  const Spread& result() const { return result_; }
  // Of A, if the unit can read that from registers.
  std::optional<Spread> left() const;

 private:
  Spread::Digits fragment_rows() const;

  Unit unit_ = Unit::fma;
  int bits_ = 0;
  int threads_ = 0;
  int team_ = 1;  // the threads that issue an instruction together
  int down_ = 1;  // how many teams divide the rows, and then the columns
  int across_ = 1;
  int64_t depth_ = 0;
  Spread result_;
};

// Whether `stmt` is a product with a tile value among its operands, or its result.
const TileOp* product_of_values(const Stmt& stmt);

// Whether `stmt` has the tensor cores read shared memory by themselves.
bool reads_asynchronously(const Stmt& stmt);

// The dimension of the operand "A" or "B" that is summed over.
int depth_dimension(const TileOp& op, std::string_view operand);

// A region's extents, without those that are 1.
Shape matrix_shape(const Region& region);

}  // namespace ww::compiler
