// Builds a whole kernel: parameters, then host code, then, after device_entry, the device's.
#pragma once

#include "compiler/ir/builder.h"

namespace ww::compiler {

// "The index of this X within its Y", which also declares how many there are.
enum class ScopeId : uint8_t {
  cta,
  cta_in_cluster,
  cluster,
  thread,
  warpgroup,
  warp,
  warp_in_warpgroup,
  thread_in_warpgroup,
  lane,
};

class KernelBuilder : public Builder {
 public:
  KernelBuilder(std::string name, Location where);

  // A size that the tensors' shapes or strides give.
  Expr size(std::string name, Type type);
  // Parameters may be filled in in any order.
  Expr scalar_parameter(size_t position, std::string name, Type type);
  Buffer tensor_parameter(size_t position, Buffer tensor, bool read_early = false);
  Expr tensor_map(TensorMapDecl map);
  void assert_disjoint(DisjointTensors pair);

  void device_entry();
  bool on_device() const { return on_device_; }
  // Whether what is built now stands outside every branch, loop and role.
  bool at_top_level() const { return depth() == 1; }

  // One index for each extent; without extents, one index whose extent is declared elsewhere.
  Exprs scope_id(ScopeId id, const Exprs& extents);

  // As they have been declared so far. Each throws CompileError if it has not.
  int threads_in(Scope scope) const;
  int cluster_size() const;

  // Places the next role's warps, and gives the first. A role of whole warpgroups starts on one.
  int place_role(int warps, int registers);

  // The dynamic shared memory must be at least this large.
  void reserve_shared(int64_t bytes);
  void set_min_ctas_per_sm(int count);
  void set_max_registers(int count);
  void warn(std::string cause, std::string fix);

  // Works out the launch from the scope ids and roles, and verifies the kernel.
  virtual Kernel finish();

 private:
  void declare_threads(int64_t count);
  void settle_block();
  void settle_grid();

  Kernel kernel_;
  bool on_device_ = false;
  Exprs grid_;
  Exprs clusters_;
  std::optional<std::array<int, 3>> cluster_;
  std::optional<std::array<int, 3>> block_;
  int64_t threads_ = 0;
  int role_warps_ = 0;
  bool has_budgets_ = false;
};

}  // namespace ww::compiler
