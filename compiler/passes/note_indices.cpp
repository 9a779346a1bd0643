// Has the simulator check each index that may be out of its dimension's bounds.
//
// An address cannot show that: y[0, 100] and y[1, 0] are one place. So a note names the index and
// the extent. It becomes a comment in the PTX, and ptxas drops whatever only a comment uses.
//
// Before: loops are unrolled, and buffers have their shapes.
// After:  each access and tile is provably in bounds, is clipped, or follows a note. An index that
//         is noted reads no memory but variables, and no Op::within remains.
//
//   y[0, j[i]] = 1   =>   index: T.let = j[i]
//                         T.cuda.note_index("y", 1, index, n, 0, 0)
//                         y[0, index] = 1
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/analysis/counters.h"
#include "compiler/analysis/order.h"
#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/tile_operation.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

constexpr int kNoDimension = -1;

// `count` indices from `index` on must all be below `extent`.
struct Bound {
  int dimension;
  Expr index;
  Expr extent;
  int64_t count = 1;
};

// The dimension along which an access of `type` runs on from its first element, and how far.
std::pair<int, int64_t> run_of(const Buffer& buffer, const Exprs& indices, Type type) {
  int64_t count = type.bits() / buffer->element.bits();
  if (count <= 1) return {kNoDimension, 1};
  if (is_row_major(*buffer)) {
    // It may be meant to cover whole rows.
    int dimension = buffer->rank() - 1;
    for (; dimension > 0 && indices[dimension].constant() == 0; --dimension) {
      const int64_t row = buffer->shape[dimension].constant().value_or(count);
      if (row >= count || row == 0) break;
      count = (count + row - 1) / row;
    }
    return {dimension, count};
  }
  const auto runs = buffer->layout ? buffer->layout->group(*buffer->static_shape()) : std::nullopt;
  for (int d = buffer->rank(); d-- > 0 && (runs || !buffer->layout);) {
    const bool holds_run = runs ? !(*runs)[d].empty() && (*runs)[d].back().stride == 1 &&
                                      (*runs)[d].back().extent >= count
                                : buffer->strides[d].constant() == 1 &&
                                      buffer->shape[d].constant().value_or(count) >= count;
    if (holds_run) return {d, count};
  }
  return {kNoDimension, 1};
}

// Whether each thread that executes `call` reaches memory through this operand.
bool always_follows(const Call& call, std::string_view operand) {
  if (call.instruction->name == kInlinePtx) return false;
  if (operand == "src") return argument<Expr>(call, "src_bytes") == nullptr;
  if (operand != "row") return true;
  const Region& registers = *argument<Region>(call, "registers");
  return registers.slices[0].extent.constant() == 4 * 32 / registers.buffer->element.bits();
}

bool is_mapping(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->name == "ptx.map_shared_rank";
}

bool is_local_view(const Stmt& stmt) {
  return stmt.as<View>() && bound_buffer(stmt)->space == Space::local;
}

class Noter {
 public:
  explicit Noter(const Block& body) : counters_(find_counters(body)) {
    walk(body, [&](const Stmt& stmt) {
      for_each_region(stmt, [&](const Region& region) { exposed_.insert(region.buffer.get()); });
      for_each_expr(stmt, [&](const Expr& expr) {
        walk(expr, [&](const Expr& node) {
          has_slices_ |= match(node, Op::within) != nullptr;
          if (const auto* place = node.as<Address>()) exposed_.insert(place->buffer.get());
        });
      });
    });
    std::erase_if(counters_, [&](const auto& each) { return exposed_.contains(each.first.get()); });
  }

  [[nodiscard]] bool has_changed() const { return has_noted_ || has_slices_; }

  void change(const Stmt& original, Context& context) {
    context_ = &context;
    location_ = original->location;
    if (const auto* loop = original.as<While>(); loop && has_doubt(loop->condition)) {
      return context.visit({tested_within(*loop)});
    }
    Stmt stmt =
        map_exprs(original, [&](const Expr& expr) { return with_reads_noted(spelled_out(expr)); });
    if (const auto* store = stmt.as<Store>()) {
      if (auto indices = noted(store->buffer, store->indices, store->value.type(), location_)) {
        stmt = {Store{store->buffer, std::move(*indices), store->value}, location_};
      }
    } else if (stmt.as<TileOp>()) {
      stmt = with_tiles_noted(stmt);
    } else if (const auto* let = stmt.as<Let>();
               let && let->value.type().is_integer() && is_in_slice(let->value)) {
      const Expr start = starts_[let->variable.get()] = named(let->value, true);
      stmt = {Let{let->variable, start}, location_};
    }
    if (has_slices_) stmt = map_exprs(stmt, [&](const Expr& expr) { return plain(expr); });
    if (stmt.as<Call>() || stmt.as<Let>() || is_local_view(stmt)) {
      const bool is_kept = !stmt.as<Call>() || is_mapping(stmt);
      stmt = map_exprs(stmt, [&](const Expr& expr) { return with_pointer_fixed(expr, is_kept); });
    }
    if (const auto* call = stmt.as<Call>()) note_pointers(*call);
    learn(stmt);
    context.emit(stmt);
  }

 private:
  const Analyzer& known() const { return context_->known(); }

  bool is_proved(const Bound& bound) const {
    const auto& [dimension, index, extent, count] = bound;
    const Facts first = known().facts(index);
    if (!first.is_nonnegative()) return false;
    const Wide most = first.multiple > 1 ? first.most - first.most % first.multiple : first.most;
    return most + count <= known().facts(extent).least || is_at_most(index, count, extent, known());
  }

  // What is not proved of an access.
  std::vector<Bound> doubts(const Buffer& buffer, const Exprs& indices, Type type) const {
    std::vector<Bound> bounds;
    if (buffer->is_scalar) return bounds;
    const auto [along, count] = run_of(buffer, indices, type);
    for (int d = 0; d < std::ssize(indices); ++d) {
      Bound bound{d, indices[d], buffer->shape[d], d == along ? count : 1};
      if (!is_proved(bound)) bounds.push_back(std::move(bound));
    }
    return bounds;
  }

  // Whether evaluating `expr` makes an access that needs a note.
  bool has_doubt(const Expr& expr) {
    if (!expr->reads_memory) return false;
    const Exprs& parts = children(expr);
    if (const auto* read = expr.as<Load>()) {
      if (overhanging_.contains(read->buffer.get())) return true;
      if (std::ranges::any_of(parts, [&](const Expr& each) { return is_in_slice(each); }))
        return true;
      if (!doubts(read->buffer, parts, expr.type()).empty()) return true;
    }
    const auto* operation = expr.as<Apply>();
    if (operation != nullptr && is_lazy(operation->op)) {
      return has_doubt(parts[0]) || has_doubt_in_arms(*operation);
    }
    return std::ranges::any_of(parts, [&](const Expr& part) { return has_doubt(part); });
  }

  bool has_doubt_in_arms(const Apply& choice) {
    const auto in_arm = [&](const Expr& arm, bool holds) {
      return arm->reads_memory &&
             context_->assuming(choice.operands[0], holds, [&] { return has_doubt(arm); });
    };
    return in_arm(choice.operands[1], choice.op != Op::logical_or) ||
           (choice.op == Op::select && in_arm(choice.operands[2], false));
  }

  // A note is a statement, so what is evaluated only sometimes, or again, must become one too.
  Stmt tested_within(const While& loop) const {
    const Stmt leave(Jump::break_loop, location_);
    Block body{Stmt(If{apply(Op::logical_not, {loop.condition}), {leave}, {}}, location_)};
    append(body, loop.body);
    return {While{boolean(true), std::move(body)}, location_};
  }

  Expr chosen_by_branch(const Expr& condition, const Apply& choice, Type type) {
    const auto& [op, operands] = choice;
    Builder code;
    const Location location = code.location = location_;
    const Buffer chosen = code.allocate(make_scalar("chosen", type));
    const auto arm = [&](const Expr& value) {
      return Block{Stmt(Store{chosen, {integer(0)}, value}, location)};
    };
    code.branch(condition, arm(op == Op::logical_or ? boolean(true) : operands[1]),
                arm(op == Op::logical_and ? boolean(false) : operands.back()));
    context_->visit(code.close());
    location_ = location;
    return load(chosen, {integer(0)});
  }

  Expr with_reads_noted(const Expr& expr) {
    if (!expr->reads_memory) return expr;
    Exprs parts = children(expr);
    const auto* operation = expr.as<Apply>();
    if (operation != nullptr && is_lazy(operation->op)) {
      const bool branches =
          !expr.type().is_pointer() && expr.type().bits() != 4 && has_doubt_in_arms(*operation);
      parts[0] = with_reads_noted(parts[0]);
      return branches ? chosen_by_branch(parts[0], *operation, expr.type())
                      : rebuilt(expr, std::move(parts));
    }
    for (Expr& part : parts) part = with_reads_noted(part);
    if (const auto* read = expr.as<Load>()) {
      const Location& where = read->location ? read->location : location_;
      if (auto indices = noted(read->buffer, parts, expr.type(), where))
        parts = std::move(*indices);
    }
    return rebuilt(expr, std::move(parts));
  }

  // `index` with a name for each thing that it reads; for a variable, only if `is_kept`.
  Expr named(const Expr& index, bool is_kept = false) {
    const auto* read = index.as<Load>();
    const auto* operation = index.as<Apply>();
    if (!index->reads_memory) return index;
    if (read && read->buffer->is_scalar && !is_kept && !exposed_.contains(read->buffer.get())) {
      return index;
    }
    if (read != nullptr || (operation != nullptr && is_lazy(operation->op))) {
      const Expr name = variable("index", index.type());
      context_->emit(Stmt(Let{name, plain(index)}, location_));
      return name;
    }
    Exprs parts = children(index);
    for (Expr& part : parts) part = named(part, is_kept);
    return rebuilt(index, std::move(parts));
  }

  void note(const std::string& name, const Bound& bound, const Location& where,
            const Exprs& pointer = {}) {
    Expr base = bound.index.type().bits() < 32 ? cast(kInt32, bound.index) : bound.index;
    int64_t first = 0;
    const auto is_small = [](const Expr& step) {
      return step.constant() > -(1 << 30) && step.constant() < 1 << 30;
    };
    if (is_small(base)) {
      first = *std::exchange(base, integer(0)).constant();
    } else if (const Apply* sum = match(base, Op::add); sum && is_small(sum->operands[1])) {
      first = *sum->operands[1].constant();
      base = Expr(sum->operands[0]);
    }
    const Expr& extent = bound.extent;
    const Arguments arguments{
        name,           integer(bound.dimension),
        base,           extent.type() == kInt32 ? extent : cast(kInt64, extent),
        integer(first), integer(first + std::min<int64_t>(bound.count, 1 << 30) - 1),
        pointer};
    context_->emit(Stmt(make_call(kNoteIndex, {arguments}), where));
    has_noted_ = true;
  }

  bool is_in_slice(const Expr& index) const {
    return has_slices_ && !without_slices(index).same_as(index);
  }

  // A slice's row that has been given a name is checked where it is used, like any other.
  Expr spelled_out(const Expr& expr) const {
    if (starts_.empty()) return expr;
    return rewrite(expr, [&](const Expr& node) {
      const auto found = starts_.find(node.get());
      return found != starts_.end() ? found->second : node;
    });
  }

  Expr plain(const Expr& expr) const {
    return is_in_slice(expr) ? simplify(without_slices(expr), known()) : expr;
  }

  Expr with_slices_noted(const Buffer& buffer, const Expr& index, int64_t count,
                         const Location& where) {
    if (!is_in_slice(index)) return index;
    const auto noted = [&](const Expr& node) {
      if (!match(node, Op::within)) return node;
      const Bound bound{kNoDimension, children(node)[0], children(node)[1], count};
      if (!is_proved(bound)) note("a slice of " + buffer->name, bound, where);
      return bound.index;
    };
    return simplify(rewrite(named(index), noted), known());
  }

  // Gives the indices that the access must now have, if they may differ.
  std::optional<Exprs> noted(const Buffer& buffer, const Exprs& given, Type type,
                             const Location& where) {
    if (buffer->is_scalar) return std::nullopt;
    Exprs indices = given;
    for (int d = 0; has_slices_ && d < std::ssize(indices); ++d) {
      if (!is_in_slice(indices[d])) continue;
      const auto [along, count] = run_of(buffer, given, type);
      indices[d] = with_slices_noted(buffer, indices[d], d == along ? count : 1, where);
    }
    std::vector<Bound> bounds = doubts(buffer, indices, type);
    const bool overhangs = overhanging_.contains(buffer.get());
    if (bounds.empty() && !overhangs) return has_slices_ ? std::optional(indices) : std::nullopt;
    for (Expr& index : indices) index = named(index);
    for (Bound& bound : bounds) {
      bound.index = indices[bound.dimension];
      note(buffer->name, bound, where);
    }
    if (overhangs) note_within_array(address(buffer, indices), type, where);
    return indices;
  }

  // The simulator knows where the other memories' buffers end, but registers have no addresses.
  void note_within_array(const Expr& pointer, Type type, const Location& where) {
    const auto [array, offset, alignment] = known().storage(pointer);
    if (array == nullptr || !offset) return;
    const int bytes = array->element.bytes();
    const Bound bound{kNoDimension, named(simplify(offset / bytes, known())),
                      integer(bytes_of(array) / bytes), (type.bytes() + bytes - 1) / bytes};
    if (!is_proved(bound)) note(array->name, bound, where);
  }

  // A tile may hang over the end of x[k:] as it may over the end of x.
  Expr with_open_end(const Expr& start, const Expr& size) const {
    if (!is_in_slice(start)) return start;
    const Expr end = rewrite(start, [](const Expr& node) {
      return match(node, Op::within) ? cast(node.type(), children(node)[1]) : node;
    });
    if (simplify(end - size, known()).constant() != 0) return start;
    return rewrite(start, [&](const Expr& node) {
      if (!match(node, Op::within)) return node;
      const Expr& index = children(node)[0];
      if (known().facts(index).is_nonnegative()) return index;
      return apply(Op::within, {index, apply(Op::max, {children(node)[1], index + 1})});
    });
  }

  Stmt with_tiles_noted(const Stmt& stmt) {
    TileOp op = *stmt.as<TileOp>();
    const auto* unchecked = argument<std::string>(op, "unchecked");
    const bool clips = unchecked == nullptr || *unchecked != "True";
    for (Argument& each : op.arguments) {
      auto* tile = std::get_if<Region>(&each);
      for (int d = 0; tile != nullptr && d < tile->buffer->rank(); ++d) {
        auto& [start, extent] = tile->slices[d];
        const bool is_clipped = clips && tile->buffer->space == Space::global;
        if (is_clipped) start = with_open_end(start, tile->buffer->shape[d]);
        const int64_t count = constant_value(extent, known()).value_or(1);
        start = with_slices_noted(tile->buffer, start, 1, location_);
        Bound bound{d, start, tile->buffer->shape[d], count};
        if (is_clipped || count < 1 || is_proved(bound)) continue;
        bound.index = start = named(start);
        note(tile->buffer->name, bound, location_);
      }
    }
    return {std::move(op), location_};
  }

  // A pointer is checked where it is used, by which time a variable in its index may have changed.
  Expr with_pointer_fixed(const Expr& expr, bool is_kept) {
    if (!expr.type().is_pointer() || !expr->reads_memory) return expr;
    Exprs parts = children(expr);
    if (const auto* place = expr.as<Address>()) {
      if (doubts(place->buffer, parts, place->buffer->element).empty()) return expr;
      for (Expr& index : parts) index = named(index, is_kept);
    } else if (match(expr, Op::offset) && expr.type().space == Space::local) {
      parts = {with_pointer_fixed(parts[0], is_kept), named(parts[1], is_kept)};
    } else if (match(expr, Op::select) && !reads_beyond_variables(expr)) {
      for (Expr& part : parts) part = with_pointer_fixed(part, is_kept);
    }
    return rebuilt(expr, std::move(parts));
  }

  static bool reads_beyond_variables(const Expr& expr) {
    const auto* read = expr.as<Load>();
    return (read != nullptr && !read->buffer->is_scalar) ||
           std::ranges::any_of(children(expr), reads_beyond_variables);
  }

  // The elements that `pointer` may point to, in this CTA or in a peer.
  Exprs targets_of(const Expr& pointer) const {
    if (const auto found = targets_.find(pointer.get()); found != targets_.end())
      return found->second;
    if (const Apply* choice = match(pointer, Op::select)) {
      Exprs either = targets_of(choice->operands[1]);
      for (const Expr& other : targets_of(choice->operands[2])) {
        if (either.size() < kMostTargets) either.push_back(other);
      }
      // So that no single one is taken for certain.
      if (either.size() == 1) either.push_back(either[0]);
      return either;
    }
    const auto* place = pointer.as<Address>();
    return place && !place->indices.empty() && !reads_beyond_variables(pointer) ? Exprs{pointer}
                                                                                : Exprs{};
  }

  void note_pointers(const Call& call) {
    if (call.instruction->name == "ptx.prefetch") return;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Operand& operand = call.instruction->operands[i];
      const auto note_pointer = [&](const Expr& pointer) {
        if (!pointer.type().is_pointer()) return;
        const Exprs targets = targets_of(pointer);
        const bool is_certain = targets.size() == 1 && always_follows(call, operand.name);
        for (const Expr& target : targets) {
          const auto& [buffer, indices] = *target.as<Address>();
          for (const Bound& bound : doubts(buffer, indices, buffer->element)) {
            note(buffer->name, bound, location_, is_certain ? Exprs{} : Exprs{target});
          }
        }
      };
      if (operand.access == Access::none) continue;
      if (const auto* one = std::get_if<Expr>(&call.arguments[i])) note_pointer(*one);
      if (const auto* many = std::get_if<Exprs>(&call.arguments[i])) {
        std::ranges::for_each(*many, note_pointer);
      }
    }
  }

  void learn(const Stmt& stmt) {
    if (const auto* made = stmt.as<Allocate>(); made && counters_.contains(made->buffer)) {
      context_->learn(made->buffer, counters_.at(made->buffer));
    } else if (const auto* let = stmt.as<Let>(); let && let->value.type().is_pointer()) {
      targets_[let->variable.get()] = targets_of(let->value);
    } else if (is_mapping(stmt)) {
      targets_[bound_variable(stmt).get()] = targets_of(*argument<Expr>(*stmt.as<Call>(), "ptr"));
    } else if (is_local_view(stmt)) {
      const auto* view = stmt.as<View>();
      const auto [array, offset, alignment] = known().storage(view->address);
      if (array == nullptr || !offset || offset->reads_memory) return;
      const Facts start = known().facts(offset);
      if (start.least < 0 || start.most + bytes_of(view->buffer) > bytes_of(array)) {
        overhanging_.insert(view->buffer.get());
      }
    }
  }

  static constexpr size_t kMostTargets = 8;

  std::unordered_map<Buffer, Facts> counters_;
  Context* context_ = nullptr;
  Location location_;
  bool has_slices_ = false;
  bool has_noted_ = false;
  std::unordered_set<const BufferNode*> exposed_;  // more than stores may change these
  std::unordered_set<const BufferNode*>
      overhanging_;  // local views that may pass their array's end
  std::unordered_map<const ExprNode*, Exprs> targets_;
  std::unordered_map<const ExprNode*, Expr> starts_;
};

}  // namespace

Expr without_slices(const Expr& expr) {
  return rewrite(
      expr, [](const Expr& node) { return match(node, Op::within) ? children(node)[0] : node; });
}

void note_indices(Kernel& kernel, const Target& /*target*/) {
  Noter noter(kernel.body);
  const Block noted = Context::rewrite(
      kernel, [&](const Stmt& stmt, Context& context) { noter.change(stmt, context); });
  if (noter.has_changed()) kernel.body = with_notes_gathered(noted);
}

}  // namespace ww::compiler
