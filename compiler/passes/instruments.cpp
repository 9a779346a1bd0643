#include "compiler/passes/instruments.h"

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {

Instrumented::Instrumented(Kernel original) : kernel(std::move(original)) {
  for (const Stmt& stmt : kernel.body) {
    if (const auto* role = stmt.as<Role>()) {
      roles.push_back({role->name, role->first_warp, role->warps});
    }
  }
}

Buffer Instrumented::add_log(Shape shape) {
  BufferNode spec{"log", kUInt64, Space::global};
  for (const int64_t extent : shape) spec.shape.push_back(integer(extent));
  log_shape = std::move(shape);
  return std::get<Buffer>(kernel.parameters.emplace_back(make_buffer(std::move(spec))));
}

int64_t Instrumented::add_probe(std::string name, std::string kind, const Location& location) {
  probes.push_back({std::move(name), std::move(kind), location});
  return std::ssize(probes) - 1;
}

Expr Instrumented::cta() const {
  Expr index = constant(kInt64, 0);
  for (int i = 2; i >= 0; --i) index = index * kernel.grid[i] + special(along(Special::cta_x, i));
  return index;
}

void Instrumented::before_every_exit(const Block& last) {
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt, Block& out) {
    if (const auto* jump = stmt.as<Jump>(); jump && *jump == Jump::exit_thread) append(out, last);
    out.push_back(stmt);
  });
  append(kernel.body, last);
}

std::optional<std::string> awaited_barrier(const Call& call) {
  const std::string_view name = call.instruction->name;
  if (name == "ptx.mbarrier.try_wait") {
    const Expr& barrier = *argument<Expr>(call, "bar");
    return barrier.as<Address>() ? barrier.as<Address>()->buffer->name : to_source(barrier);
  }
  if (name == "cuda.cta_sync") return "the CTA's barrier";
  if (name == "cuda.warpgroup_sync" || name == "ptx.bar.sync") return "named barrier";
  if (name == "cuda.cluster_sync" || name == "ptx.barrier.cluster.wait") {
    return "the cluster's barrier";
  }
  return std::nullopt;
}

}  // namespace ww::compiler
