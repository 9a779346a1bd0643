#include "compiler/tile/mbarriers.h"

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {

Barriers::Barriers(Builder& setup, const std::string& name, int64_t count, Scope scope,
                   const Kernel& kernel, const Expr& arrivals)
    : first_(group_in(scope, kernel) * count) {
  const int64_t groups = (kernel.threads() - 1) / threads_in(scope, kernel) + 1;
  BufferNode words{name, kUInt64, Space::shared, {integer(groups * count)}};
  words.alignment = 16;  // as T.alloc_shared's are, so that the printed kernel reads back the same
  buffer_ = setup.allocate(make_buffer(std::move(words)));
  setup.when(thread_in(scope, kernel) < 1, [&] {
    const auto initialise = [&](const Expr& i) {
      setup.call("ptx.mbarrier.init", {{at(i), arrivals}});
    };
    setup.loop("i", integer(0), integer(count), initialise, Unroll::expanded);
  });
}

Expr Barriers::at(const Expr& index) const { return address(buffer_, {first_ + index}); }

Turn::Turn(Builder& setup, const std::string& name, int64_t stages)
    : stages_(stages),
      stage_(make_scalar(name + "_stage", kInt32)),
      phase_(make_scalar(name + "_phase", kInt32)) {
  if (stages > 1) setup.store(setup.allocate(stage_), {integer(0)}, integer(0));
  setup.store(setup.allocate(phase_), {integer(0)}, integer(0));
}

Expr Turn::stage() const { return stages_ > 1 ? load(stage_, {integer(0)}) : integer(0); }
Expr Turn::phase() const { return load(phase_, {integer(0)}); }
Expr Turn::last_stage() const { return stage_after(integer(stages_ - 1)); }
Expr Turn::last_phase() const { return select(stage() < 1, phase() ^ 1, phase()); }

Expr Turn::stage_after(const Expr& steps) const {
  const Expr sum = stage() + steps;
  return select(sum < stages_, sum, sum - stages_);
}

void Turn::advance(Builder& code) const {
  if (stages_ > 1) code.store(stage_, {integer(0)}, stage_after(integer(1)));
  code.store(phase_, {integer(0)}, last_phase());
}

}  // namespace ww::compiler
