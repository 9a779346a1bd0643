// Replaces each tile operation by the instructions that its rule chooses.
//
// Before: loops are unrolled, so that extents and register indices are constants.
// After:  no TileOp and no buffer in tensor memory remains; the kernel has its tensor maps.
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/tile/lowering.h"

namespace ww::compiler {

void lower_tiles(Kernel& kernel, const Target& target) {
  const Block lowered = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    if (const auto* op = stmt.as<TileOp>()) {
      context.visit(lower(TileSite{*op, stmt->location, context.known(), target, kernel}));
    } else {
      context.emit(stmt);
    }
  });
  kernel.body = rewrite(lowered, [](const Stmt& stmt, Block& out) {
    const auto* view = stmt.as<View>();
    if (view == nullptr || view->buffer->space != Space::tmem) out.push_back(stmt);
  });
}

}  // namespace ww::compiler
