// How a tile operation becomes instructions. Each rule either writes them or says why it cannot; a
// refusal is a returned value, and an exception never selects another rule.
#pragma once

#include "compiler/analysis/analyzer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/tile_operation.h"
#include "compiler/target/target.h"

namespace ww::compiler {

struct Refusal {
  std::string reason;
};

template <class... Args>
Refusal refuse(fmt::format_string<Args...> text, Args&&... args) {
  return {fmt::format(text, std::forward<Args>(args)...)};
}

template <class Value>
class OrRefusal {
 public:
  OrRefusal(Value value) : held_(std::move(value)) {}        // NOLINT(google-explicit-constructor)
  OrRefusal(Refusal refusal) : held_(std::move(refusal)) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return held_.index() == 0; }
  const Value& operator*() const { return std::get<Value>(held_); }
  const Value* operator->() const { return &**this; }
  const Refusal& refusal() const { return std::get<Refusal>(held_); }

 private:
  std::variant<Value, Refusal> held_;
};

using Lowering = OrRefusal<Block>;

class Scratch;

// One tile operation, and where it stands.
struct TileSite {
  const TileOp& op;
  const Location& location;
  const Analyzer& known;
  const Target& target;
  Kernel& kernel;  // takes the tensor maps, warnings and conditions of the rule that succeeds
  Scratch& scratch;

  Builder builder() const;
  const Region& region(std::string_view name) const { return *argument<Region>(op, name); }
  const std::string& choice(std::string_view name) const {
    return *argument<std::string>(op, name);
  }
  bool flag(std::string_view name) const { return choice(name) == "True"; }

  // How many threads run the operation, and the calling one's index among them.
  int threads() const;
  Expr thread() const;

  // The same place, for another operation.
  TileSite with(const TileOp& other) const {
    return {other, location, known, target, kernel, scratch};
  }

  // A refusal unless the target has `feature`.
  std::optional<Refusal> lacks(Feature feature) const;
};

// Tries the rules in order, and throws a CompileError that lists the refusals if none applies. What
// it gives may hold tile operations that are still to be lowered.
Block lower(const TileSite& site);

// The L2 policy for the site's `cache_hint`, or nothing.
Argument cache_policy(const TileSite& site, Builder& code);

// The rules, each in the file of its unit.
Lowering copy_with_matrix_moves(const TileSite& site);
Lowering copy_registers(const TileSite& site);
Lowering copy_between_layouts(const TileSite& site);
Lowering copy_memory(const TileSite& site);
Lowering copy_with_cp_async(const TileSite& site);
Lowering copy_with_tma(const TileSite& site);
Lowering copy_tensor_memory(const TileSite& site);
Lowering copy_tensor_memory_and_wait(const TileSite& site);
Lowering copy_to_peer(const TileSite& site);
Lowering copy_to_tensor_memory(const TileSite& site);
Lowering gemm_with_wgmma(const TileSite& site);
Lowering gemm_with_tcgen05(const TileSite& site);
Lowering gemm_with_wgmma_and_wait(const TileSite& site);
Lowering gemm_with_tcgen05_and_wait(const TileSite& site);
Lowering gemm_with_mma_sync(const TileSite& site);
Lowering gemm_async_with_mma_sync(const TileSite& site);
Lowering gemm_with_fma(const TileSite& site);
Lowering elementwise_in_registers(const TileSite& site);
Lowering elementwise_in_memory(const TileSite& site);
Lowering reduce_in_registers(const TileSite& site);
Lowering reduce_in_memory(const TileSite& site);
Lowering scan_in_registers(const TileSite& site);

}  // namespace ww::compiler
