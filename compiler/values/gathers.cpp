#include "compiler/values/gathers.h"

#include <algorithm>
#include <numeric>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

struct RowCopy {
  Stmt stmt;
  bool loads = false;
  Buffer element;  // the round's own variable
  Region memory;
  size_t dimension = 0;  // of the tensor, which the last index follows

  int64_t widest() const { return 128 / element->element.bits(); }
};

// What a statement of the loop's body takes from those before it.
class Round {
 public:
  explicit Round(const EachLoop& loop) : index_(loop.indices.back()) {
    for (const Stmt& stmt : loop.body) {
      if (const auto* let = stmt.as<Let>()) values_.replace(let->variable, values_(let->value));
      if (const Expr result = bound_variable(stmt)) own_.insert(result.get());
      if (const Buffer variable = bound_buffer(stmt)) own_.insert(variable.get());
    }
  }

  bool owns(const Buffer& buffer) const { return own_.contains(buffer.get()); }

  // Whether `expr` grows by `step` with the last index.
  bool steps_by(const Expr& expr, int step) const {
    const Expr value = values_(expr);
    bool varies = false;
    walk(step == 0 ? value : simplify(value - index_ * step), [&](const Expr& node) {
      const auto* read = node.as<Load>();
      varies |= node.same_as(index_) || own_.contains(node.get()) || (read && owns(read->buffer));
    });
    return !varies;
  }

 private:
  Expr index_;
  Renaming values_;
  std::unordered_set<const void*> own_;
};

std::optional<RowCopy> row_copy_in(const EachLoop& loop) {
  const auto is_operation = [](const Stmt& stmt) { return stmt.as<TileOp>() != nullptr; };
  if (std::ranges::count_if(loop.body, is_operation) != 1) return std::nullopt;
  const Stmt& stmt = *std::ranges::find_if(loop.body, is_operation);
  const TileOp* op = tile_op_in(stmt, Family::copy);
  if (op == nullptr || op->scope != Scope::thread) return std::nullopt;
  const bool loads = region_of(*op, "src").buffer->space == Space::global;
  const Buffer& element = region_of(*op, loads ? "dst" : "src").buffer;
  const Region& memory = region_of(*op, loads ? "src" : "dst");
  const Exprs& strides = memory.buffer->strides;
  const Round round(loop);
  if (!element->is_scalar || !round.owns(element) || memory.buffer->space != Space::global)
    return std::nullopt;
  const auto along =
      static_cast<size_t>(std::ranges::find(strides, 1, &Expr::constant) - strides.begin());
  bool follows = along < strides.size();
  for (size_t d = 0; d < strides.size(); ++d)
    follows &= round.steps_by(memory.slices[d].start, d == along ? 1 : 0);
  const Expr* fill = argument<Expr>(*op, "fill");
  if (!follows || (fill != nullptr && !round.steps_by(*fill, 0))) return std::nullopt;
  return RowCopy{stmt, loads, element, memory, along};
}

}  // namespace

std::optional<Spread> spread_for_gather(const EachLoop& loop, int threads) {
  const auto copy = row_copy_in(loop);
  if (!copy) return std::nullopt;
  return Spread::coalesced(loop.shape, threads, static_cast<int>(loop.shape.size()) - 1,
                           copy->widest(), copy->element->element.bits() < 8 ? 2 : 1);
}

Block gathered_in_runs(const EachLoop& loop, const Spread& spread, const Expr& own, Builder& code) {
  const auto copy = row_copy_in(loop);
  const Spread::Digits& digits = spread.digits(spread.rank() - 1);
  if (!copy || digits.empty() || digits[0].stride != 0) return loop.body;
  const int64_t width = std::gcd(std::gcd(digits[0].extent, loop.shape.back()), copy->widest());
  if (width == 1) return loop.body;

  const Buffer run =
      code.allocate(make_buffer({"run", copy->element->element, Space::local, {integer(width)}}));
  const Expr place = own % width;
  // A run is loaded at its first element, and stored at its last.
  const int64_t turn = copy->loads ? 0 : width - 1;
  Region memory = copy->memory;
  memory.slices[copy->dimension] = {memory.slices[copy->dimension].start - turn, integer(width)};
  const TileOp wide = with_arguments(
      *copy->stmt.as<TileOp>(),
      {{copy->loads ? "src" : "dst", memory}, {copy->loads ? "dst" : "src", whole(run)}});

  Builder body = builder_at(copy->stmt);
  for (const Stmt& stmt : loop.body) {
    if (stmt.as<TileOp>() == nullptr) {
      body.emit_all({stmt});
      continue;
    }
    if (!copy->loads) body.store(run, {place}, load(copy->element, {integer(0)}));
    body.when(apply(Op::equal, {place, integer(turn)}), [&] { body.emit(wide); });
    if (copy->loads) body.store(copy->element, {integer(0)}, load(run, {place}));
  }
  return body.close();
}

}  // namespace ww::compiler
