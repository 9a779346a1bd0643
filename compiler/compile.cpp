#include "compiler/compile.h"

#include "compiler/ir/tile_operation.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/buffer_names.h"
#include "compiler/passes/launch_plan.h"
#include "compiler/passes/passes.h"
#include "compiler/target/stand_ins.h"

namespace ww::compiler {

bool suits(const Kernel& kernel, const Target& target) {
  bool has_all = kernel.cluster_size() == 1 || target.has(Feature::clusters);
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* call = stmt.as<Call>()) {
      const Instruction& row = *call->instruction;
      has_all &= row.needs == Feature::wgmma ? target.has(row.needs) : can_run(row, target);
    }
    const auto* op = stmt.as<TileOp>();
    if (op == nullptr) return;
    has_all &= argument<Expr>(*op, "mbar") == nullptr || target.has(Feature::tma);
    const Space result = std::get<Region>(op->arguments[0]).buffer->space;
    if (op->operation->family == TileOperation::Family::gemm_async && result == Space::local) {
      const bool is_scaled = argument<Region>(*op, "SFA") != nullptr;
      has_all &= target.has(is_scaled ? Feature::scaled_mma_sync : Feature::wgmma);
    }
    for_each_region(stmt, [&](const Region& region) {
      has_all &= region.buffer->space != Space::tmem || target.has(Feature::tcgen05);
    });
  });
  return has_all;
}

Compilation compile(const Kernel& kernel, const Target& target, Output output) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  BufferNames buffers;
  const Kernel lowered = lower(kernel, target, [&](const Pass& pass, const Kernel& so_far) {
    buffers.observe(pass, so_far);
  });
  auto [entry, artifact] = located(kernel.location, [&] { return plan_launch(lowered); });
  const auto planned = Clock::now();
  Code code = generate(lowered, entry, target, output);
  const auto generated = Clock::now();

  std::move(buffers).add_to(artifact.names, code.sites);
  artifact.target = target.name;
  artifact.ptx = std::move(code.text);
  for (const Location& site : code.sites) {
    auto& chain = artifact.names.sites.emplace_back();
    for (const Site* frame = site.get(); frame != nullptr; frame = frame->caller.get()) {
      chain.push_back({frame->file, frame->function, frame->line, frame->column});
    }
  }
  return {std::move(artifact), lowered.warnings, planned - start, generated - planned};
}

}  // namespace ww::compiler
