// Applies layouts and strides, so that every buffer is a plain array.
//
// Before: tile operations are lowered.
// After:  every access has one index. That of a global buffer is an int64 unless the buffer's size
//         is known to fit an int32.
//
//   x = T.alloc_local((4, 8)); x[i, j]   =>   x = T.alloc_local((32,)); x[i * 8 + j]
#include <unordered_map>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

// A tile's accesses differ by constants. Those that are whole periods stay outside the swizzle, as
// immediate offsets, and the rest become one XOR on a swizzled offset that the accesses share.
Expr swizzled_cheaply(const Swizzle& swizzle, const Expr& offset, const Analyzer& known) {
  const auto [periods, rest, step] = split(offset, swizzle.period(), known);
  const bool never_carries = (known.facts(rest).ones & step) == 0;
  const Expr within =
      never_carries ? swizzled(swizzle, rest) ^ swizzle(step) : swizzled(swizzle, rest + step);
  return periods * swizzle.period() + within;
}

Expr flat_index(const Buffer& buffer, const Exprs& indices, const Analyzer& known) {
  const bool is_small =
      buffer->space != Space::global || buffer->storage_elements().value_or(INT64_MAX) <= INT32_MAX;
  Expr offset = position(buffer, indices, Axis::m, is_small ? kInt32 : kInt64);
  if (!buffer->layout || !buffer->layout->swizzle) return offset;
  return swizzled_cheaply(buffer->layout->swizzle, offset, known);
}

class Flattener {
 public:
  Block flatten(const Kernel& kernel) {
    Block views;
    for (const auto& parameter : kernel.parameters) {
      const auto* tensor = std::get_if<Buffer>(&parameter);
      if (tensor == nullptr || is_flat(*tensor)) continue;
      views.emplace_back(View{flat(*tensor), address(*tensor)}, kernel.location);
    }
    append(views, Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
             context.emit(flatten(stmt, context.known()));
           }));
    return views;
  }

 private:
  const Buffer& flat(const Buffer& buffer) {
    Buffer& found = flats_[buffer];
    if (found == nullptr) found = flattened(buffer);
    return found;
  }

  // As are most accesses, which the tile rules write.
  bool is_settled(const Buffer& buffer, const Exprs& indices) {
    return buffer->space == Space::local && flat(buffer) == buffer && indices[0].type() == kInt32;
  }

  Expr flatten(const Expr& expr, const Analyzer& known) {
    return rewrite(expr, [&](const Expr& node) {
      if (const auto* read = node.as<Load>()) {
        if (is_settled(read->buffer, read->indices)) return node;
        return load(flat(read->buffer), {flat_index(read->buffer, read->indices, known)},
                    node.type(), read->location);
      }
      const auto* place = node.as<Address>();
      if (place == nullptr) return node;
      if (place->indices.empty()) return address(flat(place->buffer));
      return address(flat(place->buffer), {flat_index(place->buffer, place->indices, known)});
    });
  }

  Stmt flatten(const Stmt& original, const Analyzer& known) {
    Stmt stmt = map_exprs(original, [&](const Expr& expr) { return flatten(expr, known); });
    if (const auto* made = stmt.as<Allocate>()) {
      return {Allocate{flat(made->buffer)}, stmt->location};
    }
    if (const auto* view = stmt.as<View>()) {
      return {View{flat(view->buffer), view->address}, stmt->location};
    }
    if (const auto* store = stmt.as<Store>(); store && !is_settled(store->buffer, store->indices)) {
      const Expr index = flat_index(store->buffer, store->indices, known);
      return {Store{flat(store->buffer), {index}, store->value}, stmt->location};
    }
    return stmt;
  }

  std::unordered_map<Buffer, Buffer> flats_;
};

}  // namespace

void flatten_buffers(Kernel& kernel, const Target& /*target*/) {
  kernel.body = Flattener().flatten(kernel);
}

}  // namespace ww::compiler
