// Joins the loops that make tile values, and adds products into what they are added to.
//
// Before: each operator has a tile and a loop of its own.
// After:  a tile that one loop reads is worked out there. So is one that only copies another, or
//         that depends on nothing but its indices, wherever it is read: it then needs no layout.
//
//   Tx.cta.gemm(product, a, b)
//   for i, j in Tx.cta.grid(64, 64):                   =>   Tx.cta.gemm(total, a, b, accum=True)
//       total[i, j] = total[i, j] + product[i, j]
#include <algorithm>
#include <unordered_map>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"
#include "compiler/values/passes.h"
#include "compiler/values/tile_values.h"

namespace ww::compiler {
namespace {

// Beyond these, a loop's body is not copied: into its one reader, and into each of several.
constexpr size_t kLongestMoved = 64;
constexpr size_t kLongestRepeated = 8;
// A value with more nodes keeps its name.
constexpr int kLargestUnnamed = 12;

struct Uses {
  int readers = 0;
  int writers = 0;
  bool is_pinned = false;  // by a view or a layout, so that it must stay as it is
};

using UsesByTile = std::unordered_map<Buffer, Uses>;

void count_uses(const Block& block, UsesByTile& uses) {
  for (const Stmt& stmt : block) {
    if (!blocks_of(stmt).empty() && !EachLoop::of(stmt)) {
      for (const Block* inner : blocks_of(stmt)) count_uses(*inner, uses);
      continue;
    }
    Buffers read;
    for_each_touch(stmt, [&](const Buffer& tile, Touch touch) {
      if (!is_tile_value(tile)) return;
      Uses& own = uses[tile];
      own.readers += touch == Touch::reads && read.insert(tile).second ? 1 : 0;
      own.writers += touch == Touch::writes ? 1 : 0;
      own.is_pinned |= touch == Touch::points || tile->layout->has_thread_axes() ||
                       tile_op_in(stmt, Family::gemm_async) || tile_op_in(stmt, Family::copy_async);
    });
  }
}

// The store that ends a loop which does nothing but make one tile.
const Store* result_of(const EachLoop& loop) {
  const Store* last = loop.body.empty() ? nullptr : loop.body.back().as<Store>();
  const bool is_all = last != nullptr && is_tile_value(last->buffer) && loop.writes().size() == 1 &&
                      !loop.has_effects() && !loop.reads_memory();
  return is_all ? last : nullptr;
}

// The tile that `value` is an element of, if it has just these indices.
Buffer element_of(const Expr& value, const Exprs& indices) {
  const auto* read = value.as<Load>();
  return read != nullptr && std::ranges::equal(read->indices, indices, equal) ? read->buffer
                                                                              : nullptr;
}

int loads_of(const Block& block, const std::function<bool(const Load&)>& counts) {
  int count = 0;
  walk(block, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr,
           [&](const Expr& node) { count += node.as<Load>() && counts(*node.as<Load>()) ? 1 : 0; });
    });
  });
  return count;
}

// The statements whose tiles still hold what they would give, at some point of a block.
class Definitions {
 public:
  struct Definition {
    Stmt stmt;
    Buffers sources;
    bool may_repeat = false;
  };

  const Definition* find(const Buffer& tile) const {
    const auto found = known_.find(tile);
    return found != known_.end() ? &found->second : nullptr;
  }

  void add(const Buffer& tile, const Stmt& stmt, bool may_repeat, UsesByTile& uses) {
    Definition definition{stmt, {}, may_repeat};
    bool is_fixed = uses[tile].writers == 1 && !uses[tile].is_pinned;
    for_each_touch(stmt, [&](const Buffer& source, Touch touch) {
      if (touch != Touch::reads || !source->holders) return;
      definition.sources.insert(source);
      is_fixed &= !uses[source].is_pinned && source != tile;
    });
    if (!is_fixed || !(may_repeat || uses[tile].readers == 1)) return;
    for (const Buffer& source : definition.sources) readers_.emplace(source, tile);
    known_.insert_or_assign(tile, std::move(definition));
  }

  void pass(const Stmt& stmt) {
    for_each_touch(stmt, [&](const Buffer& buffer, Touch touch) {
      if (touch == Touch::reads) return;
      const auto [first, last] = readers_.equal_range(buffer);
      std::for_each(first, last, [&](const auto& reader) { known_.erase(reader.second); });
      readers_.erase(first, last);
    });
  }

  // Those that may be used in a branch or a loop, which has been passed.
  Definitions within() const {
    Definitions inner = *this;
    std::erase_if(inner.known_, [](const auto& entry) { return !entry.second.may_repeat; });
    return inner;
  }

 private:
  std::unordered_map<Buffer, Definition> known_;
  std::unordered_multimap<Buffer, Buffer> readers_;
};

class LoopFuser {
 public:
  explicit LoopFuser(const Block& body) { count_uses(body, uses_); }

  Block fuse(const Block& block, Definitions known) {
    Block result;
    for (const Stmt& stmt : block) {
      located(stmt->location, [&] { result.push_back(fuse(stmt, known)); });
    }
    return result;
  }

 private:
  Stmt fuse(const Stmt& stmt, Definitions& known) {
    auto loop = EachLoop::of(stmt);
    if (!loop) {
      const Stmt direct = stmt.as<TileOp>() ? without_copies(stmt, known) : stmt;
      known.pass(direct);
      return map_blocks(direct, [&](const Block& inner) { return fuse(inner, known.within()); });
    }
    const auto reads = loop->reads();
    for (const auto& access : reads) {
      const auto* definition = known.find(access.tile);
      if (definition == nullptr) continue;
      const bool is_read_once =
          product(shape_of(access.tile)) == product(loop->shape) &&
          std::ranges::count(reads, access.tile, &EachLoop::Access::tile) == 1;
      if (definition->may_repeat || is_read_once) absorb(*loop, access, *definition);
    }
    Stmt fused = loop->statement(stmt->location);
    known.pass(fused);
    if (const Store* made = result_of(*loop); made && loop->body.size() <= kLongestMoved) {
      const bool is_copy = loop->body.size() == 1 && made->value.as<Load>();
      const bool is_of_indices = loop->reads().empty() && loop->body.size() <= kLongestRepeated &&
                                 (!made->value.type().is_float() || made->value->size <= 2);
      known.add(made->buffer, fused, is_copy || is_of_indices, uses_);
    }
    return fused;
  }

  void absorb(EachLoop& loop, const EachLoop::Access& access,
              const Definitions::Definition& definition) {
    const EachLoop maker = EachLoop::of(definition.stmt).value();
    const Axes made = maker.writes()[0].axes;
    Renaming renaming;
    for (const Expr& index : maker.indices) renaming.replace(index, integer(0));
    for (size_t d = 0; d < made.size(); ++d) {
      if (made[d] != kBroadcast)
        renaming.replace(maker.indices[made[d]], loop.indices[access.axes[d]]);
    }
    Block body = renaming.copy_of(maker.body);
    const auto is_absorbed = [&](const Load& read) {
      return read.buffer == access.tile && loop.access(read.buffer, read.indices) == access;
    };
    Builder code = builder_at(body.back());
    Expr value = body.back().as<Store>()->value;
    if (loads_of(loop.body, is_absorbed) > 1 || value->size > kLargestUnnamed) {
      value = code.let(access.tile->name, value);
    }
    body.pop_back();
    append(body, code.close());
    append(body, rewrite(loop.body, [&](const Stmt& stmt, Block& out) {
             out.push_back(map_exprs(stmt, [&](const Expr& expr) {
               return rewrite(expr, [&](const Expr& node) {
                 return node.as<Load>() && is_absorbed(*node.as<Load>()) ? value : node;
               });
             }));
           }));
    loop.body = std::move(body);
  }

  static Stmt without_copies(const Stmt& stmt, const Definitions& known) {
    Renaming renaming;
    for_each_region(stmt, [&](const Region& region) {
      const auto* definition = known.find(region.buffer);
      if (definition == nullptr) return;
      const Block body = EachLoop::of(definition->stmt).value().body;
      const Store& made = *body.back().as<Store>();
      const Buffer source = element_of(made.value, made.indices);
      if (source && is_tile_value(source) && shape_of(source) == shape_of(made.buffer)) {
        renaming.replace(region.buffer, source);
      }
    });
    return renaming(stmt);
  }

  UsesByTile uses_;
};

// Goes backwards, so that what only an unused tile reads is found to be unused too.
Block without_unread(const Block& block, UsesByTile& uses) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto loop = EachLoop::of(*stmt);
    const Store* made = loop ? result_of(*loop) : nullptr;
    const Buffer tile = made != nullptr ? made->buffer : bound_buffer(*stmt);
    Uses* own = tile && is_tile_value(tile) ? &uses[tile] : nullptr;
    if (own == nullptr || own->is_pinned || own->readers > 0 || own->writers != (loop ? 1 : 0)) {
      kept.push_back(map_blocks(
          *stmt, [&](const Block& inner) { return loop ? inner : without_unread(inner, uses); }));
    } else if (loop) {
      --own->writers;
      Buffers sources;
      for (const auto& access : loop->reads()) sources.insert(access.tile);
      for (const Buffer& source : sources) --uses[source].readers;
    }
  }
  std::ranges::reverse(kept);
  return kept;
}

// If `stmt` adds a known product to something, what makes that something, and then the product.
std::optional<Block> as_accumulation(const Stmt& stmt, const Definitions& known,
                                     Buffers& absorbed) {
  auto loop = EachLoop::of(stmt);
  const Store* made = loop ? result_of(*loop) : nullptr;
  const Apply* sum = made != nullptr ? match(made->value, Op::add) : nullptr;
  for (size_t side = 0; sum != nullptr && side < 2; ++side) {
    const Buffer term = element_of(sum->operands[1 - side], made->indices);
    const auto* definition = known.find(term);
    if (definition == nullptr || definition->sources.contains(made->buffer) ||
        shape_of(term) != shape_of(made->buffer) ||
        loads_of(loop->body, [&](const Load& read) { return read.buffer == term; }) != 1) {
      continue;
    }
    const Store start{made->buffer, made->indices, sum->operands[side]};
    loop->body.back() = Stmt(start, loop->body.back()->location);
    Block result;
    if (element_of(start.value, start.indices) != start.buffer) {
      result.push_back(loop->statement(stmt->location));
    }
    const TileOp product =
        with_arguments(*definition->stmt.as<TileOp>(), {{"C", whole(start.buffer)}});
    result.emplace_back(with_arguments(product, {{"accum", boolean(true)}}),
                        definition->stmt->location);
    absorbed.insert(term);
    return result;
  }
  return std::nullopt;
}

Block with_products_accumulated(const Block& block, UsesByTile& uses) {
  Definitions known;
  Buffers absorbed;
  Block result;
  for (const Stmt& stmt : block) {
    const Block made = as_accumulation(stmt, known, absorbed).value_or(Block{stmt});
    for (const Stmt& each : made) {
      result.push_back(map_blocks(each, [&](const Block& inner) {
        return EachLoop::of(each) ? inner : with_products_accumulated(inner, uses);
      }));
    }
    known.pass(stmt);
    // An operand in shared memory may change at any statement but these.
    const auto loop = EachLoop::of(stmt);
    if (!stmt.as<Allocate>() && !stmt.as<Let>() && !(loop && result_of(*loop))) known = {};
    const TileOp* op = tile_op_in(stmt, Family::gemm);
    if (op != nullptr && is_tile_value(region_of(*op, "C").buffer)) {
      known.add(region_of(*op, "C").buffer, stmt, false, uses);
    }
  }
  std::erase_if(result, [&](const Stmt& stmt) {
    const TileOp* op = tile_op_in(stmt, Family::gemm);
    return absorbed.contains(op != nullptr ? region_of(*op, "C").buffer : bound_buffer(stmt));
  });
  return result;
}

}  // namespace

void fuse_tiles(Kernel& kernel, const Target& /*target*/) {
  if (!has_tile_values(kernel)) return;
  const Block fused = LoopFuser(kernel.body).fuse(kernel.body, {});
  UsesByTile uses;
  count_uses(fused, uses);
  kernel.body = with_products_accumulated(without_unread(fused, uses), uses);
}

}  // namespace ww::compiler
