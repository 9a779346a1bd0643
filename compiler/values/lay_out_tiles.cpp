// Gives each tile value a layout, and each thread its share of the loops.
//
// After: a tile value is a register buffer, padded to whole turns of its layout. No loop is shared
//        among threads, and a copy stands wherever two layouts meet.
//
//   for i in Tx.cta.grid(1024):        own_x = T.decl_buffer((8,), "float32", data=x.data)
//       y[i] = x[i] * 2           =>   own_y = T.decl_buffer((8,), "float32", data=y.data)
//                                      for i in T.unroll(8):
//                                          own_y[i] = own_x[i] * 2
#include <algorithm>
#include <cmath>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/reduction.h"
#include "compiler/tile/threads.h"
#include "compiler/values/gathers.h"
#include "compiler/values/layouts.h"
#include "compiler/values/pairs.h"
#include "compiler/values/passes.h"
#include "compiler/values/products.h"
#include "compiler/values/spread_code.h"

namespace ww::compiler {
namespace {

// Memory is written in sectors of this many bytes.
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kLargestStaged = 64 << 10;

// Whether a round may trap or reach outside, were it run on padding.
bool needs_guard(const EachLoop& loop) {
  bool divides = false;
  walk(loop.body, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        const auto* applied = node.as<Apply>();
        divides |=
            applied != nullptr && is_division(applied->op) && !applied->operands[1].constant();
      });
    });
  });
  return divides || loop.has_effects() || loop.reads_memory();
}

// How many neighbouring bytes along `dimension` one access of a warp covers.
int64_t contiguous_bytes(const Spread& spread, int dimension, int bits) {
  int64_t bytes = bits / 8;
  bool has_run = false;
  for (const auto [extent, stride, order] : spread.digits(dimension)) {
    if (stride >= kWarpThreads || (stride == 0 && (has_run || order != 0))) break;
    if (stride == 0 && bytes * extent > 16) return 16;
    bytes *= stride == 0 ? extent : std::min(extent, kWarpThreads / stride);
    has_run = true;
  }
  return bytes;
}

class TileLayer {
 public:
  TileLayer(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), layouts_(kernel, target) {}

  Block lay_out(const Block& block) {
    Builder code;
    for (const Stmt& stmt : block) {
      code.location = stmt->location;
      located(stmt->location, [&] { lay_out(stmt, code); });
    }
    return code.close();
  }

 private:
  void lay_out(const Stmt& stmt, Builder& code) {
    if (const Buffer tile = bound_buffer(stmt); tile && is_tile_value(tile))
      return allocate(tile, code);
    if (const Step* step = layouts_.step_of(stmt)) return lay_out_step(stmt, *step, code);
    const TileOp* product = product_of_values(stmt);
    if (product != nullptr) return multiply(*product, code);
    const auto* loop = stmt.as<For>();
    const bool was_pipelined =
        std::exchange(is_pipelined_, is_pipelined_ || (loop && loop->stages > 1));
    const Stmt own = map_exprs(stmt, [&](const Expr& expr) {
      if (expr->reads_memory) walk(expr, refuse_elements);
      return renaming_(expr);
    });
    if (const auto* store = stmt.as<Store>()) refuse_elements(load(store->buffer, store->indices));
    code.emit_all({map_blocks(own, [&](const Block& inner) { return lay_out(inner); })});
    is_pipelined_ = was_pipelined;
  }

  static void refuse_elements(const Expr& node) {
    const auto* read = node.as<Load>();
    if (read == nullptr || !is_tile_value(read->buffer)) return;
    throw error("no one thread holds this element of {}", read->buffer->name)
        .with_fix("reach it through {}.local()", read->buffer->name);
  }

  void allocate(const Buffer& tile, Builder& code) {
    const Spread& spread = layouts_.of(tile);
    if (const int64_t held = product(spread.own_shape()); held > kMostHeldElements) {
      throw error("each of {} threads would hold {} elements of {}, and the limit is {}",
                  spread.threads(), held, tile->name, kMostHeldElements)
          .with_fix("loop over smaller tiles, or use more threads");
    }
    const Buffer laid = make_tile_value(tile->name, tile->element, spread, *tile->holders);
    tiles_.insert_or_assign(tile, LaidTile{code.allocate(laid), spread, shape_of(tile)});
    renaming_.replace(tile, laid);
  }

  static bool is_in(const LaidTile& tile, const Spread& spread) {
    return tile.spread.shape() == spread.shape() &&
           tile.spread.layout().canonical() == spread.layout().canonical();
  }

  void lay_out_step(const Stmt& stmt, const Step& step, Builder& code) {
    const SpreadCode threads(code, step.scope, kernel_);
    std::vector<LaidTile> operands;
    for (const Step::Operand& operand : step.operands) {
      const LaidTile& own = tiles_.at(operand.tile);
      const Spread wanted = step.spread->along(operand.axes);
      const bool is_overwritten =
          std::ranges::any_of(step.operands, [&](const Step::Operand& other) {
            return other.writes && other.tile == operand.tile && other.axes != operand.axes;
          });
      const bool suits = own.spread.deals_like(wanted) && !is_overwritten;
      operands.push_back(suits ? own : threads.allocate(own, wanted));
      if (!suits && operand.reads) threads.convert(operands.back(), own);
    }
    if (const auto loop = EachLoop::of(stmt)) {
      code.open();
      share_out(*loop, step, operands, code);
      code.emit_all(in_pairs(code.close()));
    } else {
      operate(*stmt.as<TileOp>(), step, operands, code);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      const LaidTile& own = tiles_.at(step.operands[i].tile);
      if (step.operands[i].writes && operands[i].buffer != own.buffer)
        threads.convert(own, operands[i]);
    }
  }

  void share_out(const EachLoop& loop, const Step& step, const std::vector<LaidTile>& operands,
                 Builder& code) const {
    const SpreadCode threads(code, step.scope, kernel_);
    std::vector<Buffer> parts;
    parts.reserve(operands.size());
    for (const LaidTile& operand : operands) parts.push_back(threads.own_part(operand));
    const Expr own_index = variable("own", kInt32);
    const Block round = gathered_in_runs(loop, *step.spread, own_index, code);
    threads.for_each(*step.spread, step.shape, [&](const SpreadCode::Element& element) {
      const auto own = [&](const Buffer& tile, const Exprs& indices) {
        const Axes axes = loop.access(tile, indices).axes;
        const auto found = std::ranges::find_if(step.operands, [&](const Step::Operand& operand) {
          return operand.tile == tile && operand.axes == axes;
        });
        return std::pair(parts[found - step.operands.begin()], element.along(axes));
      };
      const Block body = rewrite(round, [&](const Stmt& stmt, Block& out) {
        const Stmt reading = map_exprs(stmt, [&](const Expr& expr) {
          return rewrite(expr, [&](const Expr& node) {
            const auto* read = node.as<Load>();
            if (read == nullptr || !is_tile_value(read->buffer)) return node;
            const auto [part, indices] = own(read->buffer, read->indices);
            return load(part, indices, node.type(), read->location);
          });
        });
        const auto* store = reading.as<Store>();
        if (store == nullptr || !is_tile_value(store->buffer)) return out.push_back(reading);
        const auto [part, indices] = own(store->buffer, store->indices);
        out.emplace_back(Store{part, indices, store->value}, stmt->location);
      });
      Renaming coordinates;
      coordinates.replace(own_index, element.indices.back());
      for (size_t d = 0; d < loop.indices.size(); ++d)
        coordinates.replace(loop.indices[d], element.coordinates[d]);

      Expr runs = needs_guard(loop) ? element.is_inside : boolean(true);
      if (loop.has_effects()) {
        if (!loop.writes().empty() && step.spread->replica_count() > 1) {
          throw error(
              "several threads hold each element of this tile, so what makes it can have no other "
              "effect");
        }
        runs = apply(Op::logical_and, {runs, threads.is_first_replica(*step.spread)});
      }
      if (runs.constant()) return code.emit_all(coordinates(body));
      code.open();
      for (size_t i = 0; i < parts.size(); ++i) {
        if (step.operands[i].writes)
          code.store(parts[i], element.along(step.operands[i].axes), integer(0));
      }
      code.branch(runs, coordinates(body), code.close());
    });
  }

  void operate(TileOp op, const Step& step, std::vector<LaidTile> operands, Builder& code) const {
    const SpreadCode threads(code, step.scope, kernel_);
    const Family family = op.operation->family;
    const bool is_padded = step.spread->shape() != step.shape;
    if (family == Family::reduction && is_padded && is_tile_value(region_of(op, "src").buffer)) {
      const DType dtype = operands.back().buffer->element.dtype;
      // A NaN never wins, where an infinity would beat a row of them.
      const bool orders_floats = is_float(dtype) && op.operation->name != "sum";
      operands.back() =
          threads.masked(operands.back(), orders_floats ? float_constant(kFloat32, NAN)
                                                        : identity_of(op.operation->name, dtype));
    }
    std::optional<Region> memory;
    auto next = operands.begin();
    for (Argument& argument : op.arguments) {
      auto* region = std::get_if<Region>(&argument);
      if (region == nullptr) continue;
      if (is_tile_value(region->buffer)) {
        *region = whole((next++)->buffer);
      } else if (region->buffer->space != Space::local) {
        memory = *region;
      }
    }
    const bool loads = step.operands[0].writes;
    if (memory && is_padded) {
      if (family != Family::copy) {
        throw error("{} does not take memory beside a tile of this size", spelling_of(op))
            .with_fix("use load and store, and operators between them");
      }
      return threads.copy_padded(op, operands[0], *memory, loads);
    }
    if (const auto fastest = family == Family::copy && !loads
                                 ? scattered_along(step, operands[0], memory)
                                 : std::nullopt) {
      const LaidTile& tile = operands[0];
      const Region staged = whole(code.allocate(make_temporary(
          tile.buffer->name, tile.buffer->element, tile.shape, step.scope, *fastest)));
      code.tile_op("copy", step.scope, {{staged, whole(tile.buffer)}});
      op = with_arguments(op, {{"src", staged}});
    }
    code.emit(std::move(op));
  }

  // If a store of a matrix would fill sectors in part, where by way of shared memory it would fill
  // them whole, the dimension that is contiguous in global memory.
  std::optional<int> scattered_along(const Step& step, const LaidTile& tile,
                                     const std::optional<Region>& memory) const {
    const int bits = tile.buffer->element.bits();
    if (is_pipelined_ || !memory || memory->buffer->space != Space::global || !step.coalesced ||
        tile.shape.size() != 2 || std::ranges::count(tile.shape, 1) > 0 || bits < 8 ||
        product(tile.shape) * bits / 8 > kLargestStaged) {
      return std::nullopt;
    }
    const Spread best = step.coalesced->along(step.operands[0].axes);
    for (int d = 2; d-- > 0;) {
      if (contiguous_bytes(best, d, bits) < kSectorBytes) continue;
      return contiguous_bytes(tile.spread, d, bits) < kSectorBytes ? std::optional(d)
                                                                   : std::nullopt;
    }
    return std::nullopt;
  }

  void multiply(TileOp op, Builder& code) const {
    const SpreadCode threads(code, op.scope, kernel_);
    const ProductPlan plan(op, kernel_, target_);
    const bool is_async = op.operation->family == Family::gemm_async;
    if (const Buffer a = region_of(op, "A").buffer; is_tile_value(a)) {
      LaidTile left = tiles_.at(a);
      if (const Spread wanted = plan.left().value(); !is_in(left, wanted)) {
        threads.convert(left = threads.allocate(left, wanted), tiles_.at(a));
      }
      if (left.is_padded()) left = threads.masked(left, integer(0));
      if (is_async && left.buffer != tiles_.at(a).buffer) code.call("ptx.wgmma.fence");
      op = with_arguments(op, {{"A", whole(left.buffer)}});
    }
    const LaidTile& own = tiles_.at(region_of(op, "C").buffer);
    if (is_in(own, plan.result())) return code.emit(with_arguments(op, {{"C", whole(own.buffer)}}));
    if (is_async)
      throw error("{} has another layout than {} fills", own.buffer->name, spelling_of(op));
    const LaidTile result = threads.allocate(own, plan.result());
    if (argument<Expr>(op, "accum")->constant() != 0) threads.convert(result, own);
    code.emit(with_arguments(op, {{"C", whole(result.buffer)}}));
    threads.convert(own, result);
  }

  const Kernel& kernel_;
  const Target& target_;
  Layouts layouts_;
  std::unordered_map<Buffer, LaidTile> tiles_;
  Renaming renaming_;
  bool is_pipelined_ = false;
};

}  // namespace

void lay_out_tiles(Kernel& kernel, const Target& target) {
  if (has_tile_values(kernel)) kernel.body = TileLayer(kernel, target).lay_out(kernel.body);
}

}  // namespace ww::compiler
