// Replaces each tile operation by the instructions that its rule chooses.
//
// Before: loops are unrolled, so that extents and register indices are constants.
// After:  no TileOp and no buffer in tensor memory remains; the kernel has its tensor maps,
//         and the scratch memory of its reductions.
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {

void lower_tiles(Kernel& kernel, const Target& target) {
  Scratch scratch;
  const Block lowered = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    if (const auto* op = stmt.as<TileOp>()) {
      context.visit(lower(TileSite{*op, stmt->location, context.known(), target, kernel, scratch}));
    } else {
      context.emit(stmt);
    }
  });
  kernel.body = scratch.declarations(kernel.location);
  append(kernel.body, rewrite(lowered, [](const Stmt& stmt, Block& out) {
           const auto* view = stmt.as<View>();
           if (view == nullptr || view->buffer->space != Space::tmem) out.push_back(stmt);
         }));
}

}  // namespace ww::compiler
