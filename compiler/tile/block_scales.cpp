#include "compiler/tile/block_scales.h"

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

constexpr int kCellBytes = 4;

bool has_rows_on_lanes(const Tile& tile, int64_t rows, const Analyzer& known) {
  for (int64_t row = 0; row < rows; ++row) {
    Point expected;
    expected[Axis::TLane] = row % kWarpThreads;
    expected[Axis::TCol] = row / kWarpThreads * kCellBytes;
    if (tile.step(0, row) != expected) return false;
  }
  return is_in_every_quarter(tile) && constant_value(tile.start(Axis::TLane), known) == 0;
}

}  // namespace

OrRefusal<BlockScales> BlockScales::of(const TileSite& site, std::string_view name, int64_t rows,
                                       const Product& product, Builder& code) {
  BlockScales scales;
  scales.tile_ = make_tile(site.region(name), site.known);
  const Tile& tile = scales.tile_;
  const Type element = tile.buffer->element;
  if (tile.space() != Space::tmem) {
    return refuse("reads scales from tensor memory, but {} is in {} memory", tile.name(),
                  name_of(tile.space()));
  }
  if (element != DType::float8_e8m0fnu && element != DType::float8_e4m3fn) {
    return refuse("scales are float8_e8m0fnu or float8_e4m3fn, but {} holds {}", tile.name(),
                  to_string(element));
  }

  // Packed fp4 has four scales to an instruction or, if they are powers of two, two. All else has
  // one.
  const bool is_packed = product.a.tile.slot_bits() == 4;
  if (!is_packed && element != DType::float8_e8m0fnu) {
    return refuse("only packed fp4 takes float8_e4m3fn scales, so {} must hold float8_e8m0fnu",
                  tile.name());
  }
  const int64_t columns = tile.rank() == 2 ? tile.shape[1] : 1;
  const int64_t usual = element == DType::float8_e8m0fnu ? 32 : 16;
  scales.block_ = is_packed && columns * 16 == product.k() ? 16 : usual;
  if (tile.rank() < 1 || tile.rank() > 2 || tile.shape[0] < rows ||
      columns * scales.block_ != product.k()) {
    return refuse("{} must be {}x{}, a scale for every {} of K, but the tile of {} is {}", name,
                  rows, product.k() / usual, usual, tile.name(), tile.shape_text());
  }

  if (auto refusal = irregular(tile)) return *refusal;
  const int64_t together = product.k_step / scales.block_;
  bool is_laid_well = has_rows_on_lanes(tile, rows, site.known);
  for (int64_t scale = 1; scale < columns; ++scale) {
    const int64_t first = scales.offset(scale - scale % together);
    Point expected;
    expected[Axis::TCol] = first + scale % together;
    is_laid_well &= first % together == 0 && tile.step(1, scale) == expected;
  }
  if (!is_laid_well) return refuse("the tile of {} must have scale_tmem_layout(...)", tile.name());
  scales.start_ = simplify(tile.start(Axis::TCol), site.known);
  if (!site.known.facts(scales.start_).is_multiple_of(together)) {
    return refuse("the tile of {} is not known to start on a multiple of {} scales", tile.name(),
                  together);
  }
  scales.base_ = code.let(tile.name() + "_taddr", site.known.tmem_address(tile.buffer));
  return scales;
}

int64_t BlockScales::offset(int64_t scale) const {
  return scale == 0 ? 0 : tile_.step(1, scale)[Axis::TCol];
}

Expr BlockScales::address(int64_t k) const {
  return base_ + cast(kUInt32, (start_ + offset(k / block_)) / kCellBytes);
}

Expr BlockScales::first_byte(int64_t k) const {
  return cast(kUInt32, (start_ + offset(k / block_)) % kCellBytes);
}

}  // namespace ww::compiler
