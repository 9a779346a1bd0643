#include "compiler/passes/buffer_names.h"

#include <unordered_set>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"

namespace ww::compiler {
namespace {

constexpr int kTmemColumnMask = 0xFFFF;
constexpr int kTmemCellBits = 32;

// Calls `visit(view, known)` once for each buffer in `space`.
template <class Visit>
void for_each_view(const Kernel& kernel, Space space, Visit visit) {
  std::unordered_set<Buffer> seen;
  Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
    const auto* view = stmt.as<View>();
    if (view != nullptr && view->buffer->space == space && seen.insert(view->buffer).second) {
      visit(*view, known);
    }
  });
}

Arrangement arrangement_of(const BufferNode& buffer) {
  Arrangement result{.shape = buffer.static_shape().value_or(Shape{})};
  const std::optional<Layout>& layout = buffer.layout;
  if (!layout || layout->offset != Point{} || !layout->swizzle.inner || buffer.element.lanes != 1) {
    return result;
  }
  for (const Iter& iter : layout->shard) result.digits.push_back({iter.extent, iter.stride});
  result.swizzle_mask = layout->swizzle.source_mask();
  result.swizzle_shift = layout->swizzle.shift;
  return result;
}

void note_shared(const View& view, const Analyzer& known, SourceNames& names) {
  const Buffer& buffer = view.buffer;
  const Expr offset = known.storage(view.address).byte_offset;
  if (const auto start = offset ? constant_value(offset, known) : std::nullopt) {
    names.shared.push_back({buffer->name, static_cast<int>(*start),
                            static_cast<int>(bytes_of(buffer)), buffer->element.dtype,
                            arrangement_of(*buffer)});
  }
}

void note_tmem(const View& view, const Analyzer& known, SourceNames& names) {
  // What the address reads from memory is the start of the allocation.
  const Expr within = rewrite(known.expanded(view.address), [](const Expr& node) {
    return node.as<Load>() != nullptr ? cast(node.type(), integer(0)) : node;
  });
  const Buffer& buffer = view.buffer;
  const auto start = constant_value(within, known);
  if (!start || !buffer->layout) return;
  const int64_t bits = buffer->element.bits();
  const int64_t first = buffer->layout->offset[Axis::TCol] * bits / kTmemCellBits;
  const int64_t end = (buffer->layout->span(Axis::TCol) * bits + kTmemCellBits - 1) / kTmemCellBits;
  names.tensor_memory.push_back({buffer->name, static_cast<int>((*start & kTmemColumnMask) + first),
                                 static_cast<int>(end - first), buffer->element.dtype,
                                 buffer->static_shape().value_or(Shape{})});
}

}  // namespace

void note_buffers(const Pass& pass, const Kernel& kernel, SourceNames& names) {
  const bool in_tmem = pass.run == promote_scalars;
  if (!in_tmem && pass.run != plan_shared_memory) return;
  for_each_view(kernel, in_tmem ? Space::tmem : Space::shared,
                [&](const View& view, const Analyzer& known) {
                  (in_tmem ? note_tmem : note_shared)(view, known, names);
                });
}

}  // namespace ww::compiler
