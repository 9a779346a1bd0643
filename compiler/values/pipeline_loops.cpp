// Makes the loads of each T.pipelined loop run ahead of its arithmetic.
//
// A product's operands, and other large tiles, go through a ring of stages in shared memory, by TMA
// where it can reach them and otherwise by cp.async. The rest are loaded a round early, into
// registers.
//
// Before: tiles have their layouts, and products their units.
// After:  no loop has stages.
#include <algorithm>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/tile/threads.h"
#include "compiler/values/passes.h"
#include "compiler/values/ring.h"

namespace ww::compiler {
namespace {

// A smaller tile costs each thread a register or two.
constexpr int64_t kFewestStagedBytes = 2048;

bool is_pipelined(const Stmt& stmt) { return stmt.as<For>() && stmt.as<For>()->stages > 0; }

// Writes the first round's load, and gives what takes the load's place in the loop.
Block a_round_early(const For& loop, const AheadLoad& load, Builder& before) {
  BufferNode spec = *load.tile();
  spec.name = "next_" + spec.name;
  const Region next = whole(before.allocate(make_buffer(std::move(spec))));
  const auto fetch = [&](const Round& round, Builder& code) {
    code.when(round.exists(),
              [&] { code.emit(with_arguments(round.prepare(load, code), {{"dst", next}})); });
  };
  fetch({loop, loop.begin, integer(0)}, before);
  Builder code = builder_at(load.stmt);
  code.tile_op("copy", load.op().scope, {{whole(load.tile()), next}});
  fetch({loop, loop.variable, integer(1)}, code);
  return code.close();
}

Block pipelined(const Stmt& stmt, Analyzer known, const Target& target, Kernel& kernel,
                Builder& setup) {
  For loop = *stmt.as<For>();
  Builder code = builder_at(stmt);
  for (Expr* bound : {&loop.begin, &loop.end, &loop.step}) *bound = code.let("bound", *bound);
  const Block bounds = code.close();
  code.emit_all(bounds);
  for (const Stmt& each : bounds) known.bind(each);
  known.bind(Stmt(loop, stmt->location));
  for (const Stmt& each : loop.body) known.bind(each);
  setup.location = stmt->location;
  const LoopSite site{loop, stmt->location, known, target, kernel, setup};

  std::vector<Stages> staged;
  std::vector<AheadLoad> early;
  const std::vector<AheadLoad> loads =
      loop.stages > 1 ? loads_ahead(loop, known, kernel) : std::vector<AheadLoad>();
  for (const AheadLoad& load : loads) {
    const bool is_operand = is_temporary(load.tile());
    const bool is_large =
        product(shape_of(load.tile())) * load.tile()->element.bits() >= 8 * kFewestStagedBytes;
    const bool joins = staged.empty() || staged[0].scope() == load.op().scope;
    if (joins && (is_operand || is_large)) {
      Stages stages(load, site);
      if (is_operand || stages.takes_cp_async() || stages.tma_condition()) {
        staged.push_back(std::move(stages));
        continue;
      }
    }
    if (!is_operand) early.push_back(load);
  }

  // A branch keeps each load one statement, so that the others keep their positions.
  for (const AheadLoad& load : early) {
    loop.body[load.position] =
        Stmt(If{boolean(true), a_round_early(loop, load, code)}, load.stmt->location);
  }
  code.location = stmt->location;
  if (staged.empty()) {
    loop.stages = 0;
    code.emit(std::move(loop));
    return code.close();
  }
  const bool takes_tma =
      threads_in(staged[0].scope(), kernel) % kWarpThreads == 0 &&
      std::ranges::all_of(staged, [](const Stages& each) { return bool(each.tma_condition()); });
  code.emit_all(takes_tma ? ring_with_mbarriers(site, staged)
                          : ring_with_copy_groups(site, staged));
  return code.close();
}

}  // namespace

void pipeline_loops(Kernel& kernel, const Target& target) {
  if (!has_any(kernel.body, is_pipelined)) return;
  Builder setup;
  const Block body = Context::rewrite(kernel, [&](const Stmt& stmt, Context& context) {
    if (is_pipelined(stmt))
      return context.visit(pipelined(stmt, context.known(), target, kernel, setup));
    const auto* branch = stmt.as<If>();
    if (branch != nullptr && branch->condition.constant() == 1) return context.visit(branch->then);
    context.emit(stmt);
  });
  kernel.body = setup.close();
  append(kernel.body, body);
}

}  // namespace ww::compiler
