#include "compiler/values/products.h"

#include <algorithm>

#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

constexpr auto kUnitNames = std::to_array<std::string_view>({"tcgen05", "wgmma", "mma", "fma"});
constexpr int64_t kMostColumns = 256;
// With no more rows than this, most of a warpgroup's instruction would be padding.
constexpr int64_t kFewRows = 32;

int64_t parts_of(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

Unit best_unit(const TileOp& op, const Shape& shape, int threads, const Target& target) {
  if (op.operation->family == Family::gemm_async)
    return target.has(Feature::wgmma) ? Unit::wgmma : Unit::mma;
  if (const auto* dispatch = argument<std::string>(op, "dispatch")) {
    const auto* found = std::ranges::find(kUnitNames, *dispatch);
    if (found != kUnitNames.end()) return static_cast<Unit>(found - kUnitNames.begin());
  }
  const Type element = region_of(op, "A").buffer->element;
  const auto* tf32 = argument<std::string>(op, "tf32");
  const bool is_exact = element == kFloat32 ? tf32 && *tf32 == "False" : element.bits() > 16;
  const bool has_unit = !is_exact && (element.is_float() || element.bits() == 8);
  if (!has_unit || threads % kWarpThreads != 0) return Unit::fma;
  if (!element.is_float() || threads % kWarpgroupThreads != 0 || shape[0] <= kFewRows ||
      shape[1] > kMostColumns) {
    return Unit::mma;
  }
  return target.has(Feature::tcgen05) ? Unit::tcgen05
         : target.has(Feature::wgmma) ? Unit::wgmma
                                      : Unit::mma;
}

bool has_several_products(const Kernel& kernel) {
  int count = 0;
  walk(kernel.body, [&](const Stmt& stmt) { count += tile_op_in(stmt, Family::gemm) ? 1 : 0; });
  return count > 1;
}

}  // namespace

std::string_view name_of(Unit unit) { return kUnitNames[static_cast<size_t>(unit)]; }

ProductPlan::ProductPlan(const TileOp& op, const Kernel& kernel, const Target& target)
    : bits_(region_of(op, "A").buffer->element.bits()), threads_(threads_in(op.scope, kernel)) {
  const Shape shape = matrix_shape(region_of(op, "C"));
  unit_ = best_unit(op, shape, threads_, target);
  team_ = unit_ == Unit::fma ? 1 : unit_ == Unit::mma ? kWarpThreads : kWarpgroupThreads;
  if (threads_ % team_ != 0) {
    throw error("{} takes groups of {} threads, but this has {}", name_of(unit_), team_, threads_);
  }
  const bool has_row_per_thread = unit_ == Unit::tcgen05 && shape[0] > 64;
  const int64_t team_rows = has_row_per_thread ? team_ : std::max(team_ / 2, 1);
  const int64_t team_columns = unit_ == Unit::fma ? 1 : 16;
  const int64_t depth = matrix_shape(region_of(op, "A"))[depth_dimension(op, "A")];
  depth_ = rounded_up(depth, unit_ == Unit::fma ? 1 : 256 / bits_);

  // The least padding wins. Then whole rows do, which can be reduced and multiplied again where
  // they lie; but a team that loads its operands itself loads least for a square.
  const bool wants_squares =
      unit_ == Unit::fma || (unit_ == Unit::mma && !has_several_products(kernel));
  const int teams = threads_ / team_;
  std::pair<int64_t, int64_t> least{INT64_MAX, 0};
  for (int down = teams; down > 0; --down) {
    const int64_t rows = parts_of(shape[0], down * team_rows) * team_rows;
    const int64_t columns = parts_of(shape[1], teams / down * team_columns) * team_columns;
    const std::pair cost(rows * columns, wants_squares ? rows + columns : 0);
    const bool suits = unit_ != Unit::tcgen05 || ((has_row_per_thread || down == 1) &&
                                                  columns * (teams / down) <= kMostColumns);
    if (teams % down != 0 || cost >= least || !(suits || down == 1)) continue;
    least = cost;
    down_ = down;
  }
  across_ = teams / down_;

  const int64_t below = int64_t{down_} * team_;
  const int64_t own = parts_of(shape[1], across_ * team_columns) * team_columns;
  std::vector<Spread::Digits> pattern{fragment_rows(),
                                      {{2}, {4, 1}, {own / 8, 0, 2}, {across_, below}}};
  if (has_row_per_thread) pattern = {{{below, 1}}, {{own}, {across_, below}}};
  if (unit_ == Unit::fma) pattern = {{{down_, across_}}, {{across_, 1}}};
  result_ = Spread(std::move(pattern), shape, threads_);
}

// A quad of lanes holds a row, and the row eight below it.
Spread::Digits ProductPlan::fragment_rows() const {
  return {{8, 4}, {2, 0, 1}, {down_ * team_ / kWarpThreads, kWarpThreads}};
}

std::optional<Spread> ProductPlan::left() const {
  if (across_ != 1 || (unit_ != Unit::wgmma && unit_ != Unit::mma)) return std::nullopt;
  const int64_t word = 32 / bits_;
  return Spread({fragment_rows(), {{word}, {4, 1}, {depth_ / (4 * word), 0, 2}}}, {rows(), depth_},
                threads_);
}

const TileOp* product_of_values(const Stmt& stmt) {
  const TileOp* op = tile_op_in(stmt, Family::gemm);
  if (op == nullptr) op = tile_op_in(stmt, Family::gemm_async);
  bool has_values = false;
  for_each_region(stmt, [&](const Region& region) { has_values |= is_tile_value(region.buffer); });
  return has_values ? op : nullptr;
}

bool reads_asynchronously(const Stmt& stmt) {
  const TileOp* op = tile_op_in(stmt, Family::gemm);
  if (op == nullptr) return tile_op_in(stmt, Family::gemm_async) != nullptr;
  const auto* dispatch = argument<std::string>(*op, "dispatch");
  return dispatch == nullptr ||
         (*dispatch != name_of(Unit::mma) && *dispatch != name_of(Unit::fma));
}

int depth_dimension(const TileOp& op, std::string_view operand) {
  return *argument<std::string>(op, fmt::format("trans{}", operand)) == "True" ? 0 : 1;
}

Shape matrix_shape(const Region& region) {
  Shape shape;
  for (const auto& [start, extent] : region.slices) {
    if (extent.constant() != 1) shape.push_back(extent.constant().value_or(0));
  }
  if (shape.size() != 2 || product(shape) == 0) {
    throw error("a product takes matrices of constant sizes, and {} is not one", to_source(region));
  }
  return shape;
}

}  // namespace ww::compiler
