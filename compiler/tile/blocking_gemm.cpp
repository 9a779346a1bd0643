// Products on the asynchronous tensor cores that are started and then waited for.
#include "compiler/ir/ops.h"
#include "compiler/tile/gemm.h"
#include "compiler/tile/mbarriers.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

TileOp started(const TileOp& gemm, Scope scope, const char* unit) {
  CallArguments given{{}, {{"dispatch", unit}}};
  for (const char* name : {"C", "A", "B", "transA", "transB", "accum"}) {
    given.named.emplace_back(name, gemm.arguments[*position_of(gemm.operation->operands, name)]);
  }
  return make_tile_op("gemm_async", scope, given);
}

void around_wgmmas(const Block& wgmmas, Builder& code) {
  code.call("ptx.wgmma.fence");
  code.emit_all(wgmmas);
  code.call("ptx.wgmma.commit_group");
}

void around_tcgen05(const Block& mmas, const Expr& barrier, Builder& code) {
  code.call("ptx.tcgen05.fence.after_thread_sync");
  code.when(code.call("ptx.elect_sync"), [&] {
    code.emit_all(mmas);
    code.call("ptx.tcgen05.commit", {{barrier}});
  });
}

// An author who leaves the unit open cannot know that it reads through another proxy.
bool fences(const TileSite& site) { return argument<std::string>(site.op, "dispatch") == nullptr; }

}  // namespace

void start_wgmmas(const TileOp& gemm, Builder& code) {
  around_wgmmas({Stmt(started(gemm, gemm.scope, "wgmma"), code.location)}, code);
}

void start_tcgen05(const TileOp& gemm, const Expr& barrier, Builder& code) {
  around_tcgen05({Stmt(started(gemm, Scope::thread, "tcgen05"), code.location)}, barrier, code);
}

Lowering gemm_with_wgmma_and_wait(const TileSite& site) {
  const Lowering wgmmas = gemm_with_wgmma(site.with(started(site.op, site.op.scope, "wgmma")));
  if (auto refusal = wgmmas ? would_round(site) : wgmmas.refusal()) return *refusal;
  Builder code = site.builder();
  if (fences(site)) {
    code.call("ptx.fence.proxy_async", {{"shared::cta"}});
    synchronise(site.op.scope, code);
  }
  around_wgmmas(*wgmmas, code);
  code.call("ptx.wgmma.wait_group");
  return code.close();
}

Lowering gemm_with_tcgen05_and_wait(const TileSite& site) {
  const Lowering mmas = gemm_with_tcgen05(site.with(started(site.op, Scope::thread, "tcgen05")));
  if (auto refusal = mmas ? would_round(site) : mmas.refusal()) return *refusal;
  if (site.threads() % kWarpThreads != 0)
    return refuse("takes whole warps, all of which wait for it");
  const Scope scope = site.op.scope;
  const std::string name = site.region("C").buffer->name + "_done";
  const Barriers done(site.scratch.setup(site), name, 1, scope, site.kernel, integer(1));
  const Turn turn(site.scratch.setup(site), name, 1);

  // The threads meet first, since they may still be reading the last result.
  Builder code = site.builder();
  if (fences(site)) code.call("ptx.fence.proxy_async", {{"shared::cta"}});
  code.call("ptx.tcgen05.fence.before_thread_sync");
  synchronise(scope, code);
  code.when(warp_in(scope, site.kernel) < 1,
            [&] { around_tcgen05(*mmas, done.at(integer(0)), code); });
  code.call("ptx.mbarrier.try_wait", {{done.at(integer(0)), turn.phase()}});
  code.call("ptx.tcgen05.fence.after_thread_sync");
  turn.advance(code);
  return code.close();
}

}  // namespace ww::compiler
