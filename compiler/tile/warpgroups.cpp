#include "compiler/tile/warpgroups.h"

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

// The digits of one dimension that tell no warpgroups apart, the slowest first.
struct Within {
  Iters places;       // in a warpgroup's threads and registers
  Iters coordinates;  // in the matrix
  Expr corner = integer(0);
  int64_t extent = 1;
  int64_t unbroken = 1;  // how many indices follow each other in the matrix too
};

std::optional<Within> within_warpgroup(const Iters& run, const Expr& warpgroup) {
  Within own;
  int64_t weight = 1;
  for (size_t i = run.size(); i-- > 0; weight *= run[i].extent) {
    const bool is_register = run[i].axis == Axis::m;
    const int64_t stride = run[i].stride * threads_per_step(run[i].axis);
    const int64_t extent = is_register
                               ? run[i].extent
                               : std::clamp<int64_t>(kWarpgroupThreads / stride, 1, run[i].extent);
    const int64_t groups = run[i].extent / extent;
    if (run[i].extent % extent != 0 || (groups > 1 && stride * extent % kWarpgroupThreads != 0))
      return std::nullopt;
    own.places.insert(own.places.begin(),
                      {extent, stride, is_register ? Axis::m : Axis::tid_in_wg});
    own.coordinates.insert(own.coordinates.begin(), {extent, weight});
    if (weight == own.extent) own.unbroken *= extent;
    own.extent *= extent;
    if (groups > 1)
      own.corner = own.corner +
                   warpgroup / (stride * extent / kWarpgroupThreads) % groups * (weight * extent);
  }
  return own;
}

}  // namespace

OrRefusal<WarpgroupPart> WarpgroupPart::of(const TileSite& site, const Tile& tile,
                                           int64_t block_rows, Builder& code) {
  if (const auto fragment = shared_by_scope(tile, site); !fragment) return fragment.refusal();
  const Expr warpgroup = group_in(Scope::warpgroup, site.kernel);
  const auto rows = tile.rank() == 2 ? within_warpgroup((*tile.runs)[0], warpgroup) : std::nullopt;
  const auto columns = rows ? within_warpgroup((*tile.runs)[1], warpgroup) : std::nullopt;
  const auto first = constant_value(tile.start(Axis::m), site.known);
  if (!columns || !first || rows->unbroken % block_rows != 0 ||
      columns->unbroken != columns->extent) {
    return refuse("each warpgroup must hold blocks of {} rows of {}, and neighbouring columns",
                  block_rows, tile.name());
  }
  Iters shard = rows->places;
  shard.insert(shard.end(), columns->places.begin(), columns->places.end());
  Point offset;
  offset[Axis::m] = *first;

  WarpgroupPart part;
  part.registers_ =
      code.alias(reshaped(tile.buffer, tile.name(), integers({rows->extent, columns->extent}),
                          Layout::checked(std::move(shard), {}, offset).canonical()),
                 tile.buffer);
  part.corner_ = {simplify(rows->corner, site.known), simplify(columns->corner, site.known)};
  for (int64_t row = 0; row < rows->extent; row += block_rows) {
    part.rows_.push_back(compiler::apply(rows->coordinates, row)[Axis::m]);
  }
  return part;
}

Region WarpgroupPart::registers(size_t block) const {
  const int64_t rows = *registers_->shape[0].constant() / std::ssize(rows_);
  Region region = whole(registers_);
  region.slices[0] = {integer(static_cast<int64_t>(block) * rows), integer(rows)};
  return region;
}

Expr WarpgroupPart::first_row(size_t block) const { return corner_[0] + rows_[block]; }

bool WarpgroupPart::has_rows_of(const WarpgroupPart& other) const {
  return rows_ == other.rows_ && equal(corner_[0], other.corner_[0]);
}

}  // namespace ww::compiler
