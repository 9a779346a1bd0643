#include "compiler/values/layouts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/threads.h"
#include "compiler/values/gathers.h"
#include "compiler/values/products.h"
#include "compiler/values/tensor_memory.h"

namespace ww::compiler {
namespace {

// The same dimensions, seen from the other side.
Axes inverse(const Axes& axes, size_t rank) {
  Axes result(rank, kBroadcast);
  for (size_t d = 0; d < axes.size(); ++d) {
    if (axes[d] != kBroadcast) result[axes[d]] = static_cast<int>(d);
  }
  return result;
}

Spread spread_of(const Region& region, int threads, const Analyzer& known) {
  const Tile tile = make_tile(region, known, UnitDimensions::keep);
  const auto fragment = Fragment::of(tile, known);
  if (!fragment) throw error("{}", fragment.refusal().reason);
  if (threads % fragment->threads() != 0) {
    throw error("the layout of {} spreads it over {} threads, but the tile's scope has {}",
                tile.name(), fragment->threads(), threads);
  }
  return Spread::of(tile, threads);
}

Step step_of_loop(const EachLoop& loop) {
  Step step{loop.shape, loop.scope};
  for (const auto& [tile, axes] : loop.reads()) step.operands.push_back({tile, axes});
  for (const auto& [tile, axes] : loop.writes()) {
    const auto is_always_stored = [&](const Stmt& stmt) {
      return stmt.as<Store>() && stmt.as<Store>()->buffer == tile;
    };
    const bool is_read = std::erase_if(step.operands, [&](const Step::Operand& operand) {
                           return operand.tile == tile && operand.axes == axes;
                         }) > 0;
    step.operands.push_back(
        {tile, axes, is_read || std::ranges::none_of(loop.body, is_always_stored), true});
  }
  return step;
}

// A result's dimensions follow those of the source that are kept.
Axes axes_of_result(const TileOp& op, const Shape& result, Shape source) {
  const auto* axes = argument<Exprs>(op, "axes");
  const auto rank = std::ssize(source);
  for (const Expr& axis : axes != nullptr ? *axes : Exprs{integer(-1)}) {
    source[(axis.constant().value_or(0) % rank + rank) % rank] = 1;
  }
  return axes_within(result, source);
}

}  // namespace

Axes axes_within(const Shape& inner, const Shape& outer) {
  const auto wide = [](const Shape& shape) {
    Shape extents = shape;
    std::erase(extents, 1);
    return extents;
  };
  const bool is_alike = wide(inner) == wide(outer);
  Axes axes(inner.size(), kBroadcast);
  auto axis = static_cast<int>(outer.size());
  for (size_t d = inner.size(); d-- > 0;) {
    if (is_alike && inner[d] == 1) continue;
    for (--axis; is_alike && outer[axis] == 1;) --axis;
    if (inner[d] == 1) continue;
    if (axis < 0 || outer[axis] != inner[d]) {
      throw error("a {} tile does not match a {} one", fmt::join(inner, "x"), fmt::join(outer, "x"))
          .with_fix("slice both to one shape");
    }
    axes[d] = axis;
  }
  return axes;
}

Shape extents_of(const Region& region, const Analyzer& known) {
  return make_tile(region, known, UnitDimensions::keep).shape;
}

Layouts::Layouts(const Kernel& kernel, const Target& target) : kernel_(kernel), target_(target) {
  std::vector<Buffer> all;
  Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
    survey(stmt, known);
    if (stmt.as<Allocate>() && is_tile_value(bound_buffer(stmt))) all.push_back(bound_buffer(stmt));
  });
  // Each kind of need is met in full before any flows on.
  for (const Wishes* wishes : {&given_, &results_}) {
    for (const auto& [tile, spread] : *wishes) settle(tile, spread);
  }
  for (Step& step : steps_) {
    if (const auto fixed = std::exchange(step.spread, {})) settle(step, *fixed);
  }
  flow(false);
  for (const auto& [tile, spread] : lefts_) {
    settle(tile, spread);
    flow(false);
  }
  flow(true);

  std::vector<Step*> by_size;
  by_size.reserve(steps_.size());
  for (Step& step : steps_) by_size.push_back(&step);
  std::ranges::stable_sort(by_size, std::greater(), [](const Step* step) {
    return std::pair(product(step->shape), step->coalesced.has_value());
  });
  const auto plain = [&](const Shape& shape, Scope scope) {
    return Spread::coalesced(shape, threads_in(scope, kernel), static_cast<int>(shape.size()) - 1,
                             4);
  };
  for (Step* step : by_size) {
    settle(*step, step->coalesced.value_or(plain(step->shape, step->scope)));
    flow(true);
  }
  for (const Buffer& tile : all) settle(tile, plain(shape_of(tile), *tile->holders));
}

const Step* Layouts::step_of(const Stmt& stmt) const {
  const auto found = by_statement_.find(stmt.operator->());
  return found != by_statement_.end() ? found->second : nullptr;
}

void Layouts::survey(const Stmt& stmt, const Analyzer& known) {
  const auto threads_of = [&](const Buffer& tile) { return threads_in(*tile->holders, kernel_); };
  if (const Buffer made = bound_buffer(stmt); made && made->space == Space::local) {
    // A view of a tile's registers gives their layout, as an allocation can.
    const auto* viewed = stmt.as<View>() ? stmt.as<View>()->address.as<Address>() : nullptr;
    const Buffer& tile = viewed != nullptr ? viewed->buffer : made;
    if (is_tile_value(tile) && made->layout->has_thread_axes() &&
        shape_of(made) == shape_of(tile)) {
      given_.emplace_back(tile, spread_of(whole(made), threads_of(tile), known));
    }
  }
  if (const TileOp* op = product_of_values(stmt)) {
    const Buffer& c = region_of(*op, "C").buffer;
    const Buffer& a = region_of(*op, "A").buffer;
    if (!is_tile_value(c)) return;
    const ProductPlan plan(*op, kernel_, target_);
    results_.emplace_back(c, plan.result());
    if (is_tile_value(a)) lefts_.emplace_back(a, plan.left().value());
    return;
  }
  if (const auto loop = EachLoop::of(stmt); loop && !by_statement_.contains(stmt.operator->())) {
    Step step = step_of_loop(*loop);
    step.coalesced = spread_for_gather(*loop, threads_in(loop->scope, kernel_));
    add(stmt, std::move(step));
    // Its inner loops are the same step.
    walk({stmt},
         [&](const Stmt& inner) { by_statement_.try_emplace(inner.operator->(), nullptr); });
    return;
  }

  const auto* op = stmt.as<TileOp>();
  std::vector<Region> regions;
  for_each_region(stmt, [&](const Region& region) { regions.push_back(region); });
  if (op == nullptr || std::ranges::none_of(regions, is_tile_value, &Region::buffer)) return;
  const bool reduces = op->operation->family == Family::reduction;
  Step step{extents_of(region_of(*op, reduces ? "src" : "dst"), known),
            std::min(op->scope, Scope::cta)};
  const int threads = threads_in(step.scope, kernel_);
  for (const Region& region : regions) {
    const bool is_result = &region == regions.data();
    const Buffer& buffer = region.buffer;
    const Shape shape = extents_of(region, known);
    const Axes axes = reduces && is_result ? axes_of_result(*op, shape, step.shape)
                                           : axes_within(shape, step.shape);
    const bool is_whole = product(shape) == product(step.shape);
    if (is_tile_value(buffer)) {
      if (buffer->holders != step.scope || shape != shape_of(buffer)) {
        throw error("{} is a tile of Tx.{}, whose operations take it whole", buffer->name,
                    name_of(*buffer->holders));
      }
      const auto* accumulates = argument<std::string>(*op, "accum");
      step.operands.push_back(
          {buffer, axes, !is_result || (accumulates && *accumulates == "True"), is_result});
    } else if (is_whole && buffer->space == Space::local) {
      step.spread = spread_of(region, threads, known).along(inverse(axes, step.shape.size()));
    } else if (is_whole && buffer->space == Space::tmem) {
      step.spread =
          spread_for_tensor_memory(region, threads, known).along(inverse(axes, step.shape.size()));
    } else if (is_whole && !step.coalesced) {
      const Tile tile = make_tile(region, known, UnitDimensions::keep);
      const Runs runs = widest_runs(
          shape, [&](int d) { return tile.vector_limit(d, known); },
          [&](int d) { return tile.coalesces(d); });
      step.coalesced =
          Spread::coalesced(shape, threads, runs.dimension, runs.width, tile.bits() < 8 ? 2 : 1)
              .along(inverse(axes, step.shape.size()));
      // Only whole bytes can be written, so no other spread may do.
      if (is_result && tile.bits() < 8) step.spread = step.coalesced;
    }
  }
  add(stmt, std::move(step));
}

void Layouts::add(const Stmt& stmt, Step step) {
  Step& added = steps_.emplace_back(std::move(step));
  by_statement_[stmt.operator->()] = &added;
  for (const Step::Operand& operand : added.operands) users_[operand.tile].push_back(&added);
}

void Layouts::settle(const Buffer& tile, const Spread& spread) {
  if (!tiles_.try_emplace(tile, spread).second) return;
  for (Step* step : users_[tile]) {
    const auto operand = std::ranges::find(step->operands, tile, &Step::Operand::tile);
    if (product(shape_of(tile)) != product(step->shape)) continue;
    settle(*step, spread.along(inverse(operand->axes, step->shape.size())));
  }
}

void Layouts::settle(Step& step, const Spread& spread) {
  if (step.spread) return;
  step.spread = spread;
  for (const Step::Operand& operand : step.operands) {
    const bool is_alike = product(shape_of(operand.tile)) == product(step.shape);
    (is_alike ? alike_ : smaller_).emplace_back(operand.tile, spread.along(operand.axes));
  }
}

void Layouts::flow(bool to_smaller) {
  while (!alike_.empty() || (to_smaller && !smaller_.empty())) {
    Wishes& wishes = alike_.empty() ? smaller_ : alike_;
    const auto [tile, spread] = std::move(wishes.front());
    wishes.pop_front();
    settle(tile, spread);
  }
}

}  // namespace ww::compiler
