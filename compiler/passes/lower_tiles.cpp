// Replaces each tile operation by the instructions that its rule chooses.
//
// Before: loops are unrolled, so that extents and register indices are constants.
// After:  no TileOp and no buffer in tensor memory remains; the kernel has its tensor maps,
//         and the scratch memory of its reductions. It starts by prefetching the tensor maps of
//         the copies that ask for that.
#include <algorithm>

#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

// Moves a lowered copy's prefetch to `prefetches`, which has each map once.
Block without_prefetch(const Block& lowered, Block& prefetches) {
  return rewrite(lowered, [&](const Stmt& stmt, Block& out) {
    const auto* call = stmt.as<Call>();
    if (call == nullptr || call->instruction->name != "ptx.prefetch_tensormap") {
      out.push_back(stmt);
      return;
    }
    const auto map_of = [](const Stmt& each) {
      return argument<Expr>(*each.as<Call>(), "map")->get();
    };
    if (std::ranges::count(prefetches, map_of(stmt), map_of) == 0) prefetches.push_back(stmt);
  });
}

}  // namespace

void lower_tiles(Kernel& kernel, const Target& target) {
  Scratch scratch;
  Block prefetches;
  const Block lowered = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    if (const auto* op = stmt.as<TileOp>()) {
      const TileSite site{*op, stmt->location, context.known(), target, kernel, scratch};
      context.visit(without_prefetch(lower(site), prefetches));
    } else {
      context.emit(stmt);
    }
  });
  kernel.body = scratch.declarations(kernel.location);
  if (!prefetches.empty()) {
    Builder code;
    code.location = kernel.location;
    code.branch(special(Special::thread_rank) < 1, prefetches);
    append(kernel.body, code.close());
  }
  append(kernel.body, rewrite(lowered, [](const Stmt& stmt, Block& out) {
           const auto* view = stmt.as<View>();
           if (view == nullptr || view->buffer->space != Space::tmem) out.push_back(stmt);
         }));
}

}  // namespace ww::compiler
