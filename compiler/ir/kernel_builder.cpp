#include "compiler/ir/kernel_builder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/ir/verify.h"
#include "compiler/target/target.h"
#include "runtime/artifact/artifact.h"

namespace ww::compiler {
namespace {

int round_up(int value, int step) { return (value + step - 1) / step * step; }

std::array<int, 3> constant_extents(const Exprs& extents) {
  std::array<int, 3> values{1, 1, 1};
  for (size_t i = 0; i < extents.size(); ++i) {
    const auto known = extents[i].constant();
    if (!known || *known < 1 || *known > kMaxThreads) {
      throw error("this extent must be a constant from 1 to {}", kMaxThreads)
          .with_fix("only the grid can depend on run-time sizes");
    }
    values[i] = static_cast<int>(*known);
  }
  return values;
}

void declare(std::optional<std::array<int, 3>>& shape, const Exprs& extents,
             std::string_view what) {
  const auto declared = constant_extents(extents);
  if (shape && *shape != declared) {
    throw error("the {} is declared as [{}] here, but as [{}] before", what,
                fmt::join(declared, ", "), fmt::join(*shape, ", "));
  }
  shape = declared;
}

void declare(Exprs& grid, Exprs extents) {
  for (const Expr& extent : extents) {
    if (!extent.type().is_integer() || extent.constant().value_or(0) < 0) {
      throw error("the extents of the grid must be integers, and not negative");
    }
  }
  extents.resize(3, integer(1));
  if (!grid.empty() && !std::ranges::equal(grid, extents, equal)) {
    throw error("the grid is declared here, but differently before")
        .with_fix("give the extents once, and leave them out elsewhere");
  }
  grid = std::move(extents);
}

Exprs indices_along(Special x, size_t rank) {
  Exprs indices;
  for (size_t i = 0; i < std::max<size_t>(rank, 1); ++i) {
    indices.push_back(special(along(x, static_cast<int>(i))));
  }
  return indices;
}

}  // namespace

KernelBuilder::KernelBuilder(std::string name, Location where) {
  kernel_.name = std::move(name);
  kernel_.location = where;
  location = std::move(where);
}

Expr KernelBuilder::size(std::string name, Type type) {
  if (!type.is_integer()) throw error("a size is an integer, not {}", to_string(type));
  return kernel_.sizes.emplace_back(variable(std::move(name), type));
}

Expr KernelBuilder::scalar_parameter(size_t position, std::string name, Type type) {
  if (!type.is_scalar() || type.is_storage_only()) {
    throw error("the parameter {} cannot be a {}", name, to_string(type));
  }
  if (position >= kernel_.parameters.size()) kernel_.parameters.resize(position + 1);
  return kernel_.parameters[position].emplace<Expr>(variable(std::move(name), type));
}

Buffer KernelBuilder::tensor_parameter(size_t position, Buffer tensor, bool read_early) {
  if (tensor->space != Space::global || tensor->layout) {
    throw error("the tensor {} must be in global memory, and placed by strides", tensor->name);
  }
  if (tensor->rank() > kMaxTensorRank) {
    throw error("the tensor {} has {} dimensions, but a call can pass at most {}", tensor->name,
                tensor->rank(), kMaxTensorRank)
        .with_fix("merge some of them, and use {}.view(...) in the kernel", tensor->name);
  }
  if (!tensor->element.is_scalar()) {
    throw error("the tensor {} cannot have the vector type {}", tensor->name,
                to_string(tensor->element))
        .with_fix("declare it with its scalar type, and use {}.view(dtype)", tensor->name);
  }
  if (position >= kernel_.parameters.size()) kernel_.parameters.resize(position + 1);
  if (read_early) kernel_.read_early.push_back(tensor);
  return kernel_.parameters[position].emplace<Buffer>(std::move(tensor));
}

Expr KernelBuilder::tensor_map(TensorMapDecl map) {
  verify(map);
  return kernel_.tensor_maps.emplace_back(std::move(map)).variable;
}

void KernelBuilder::assert_disjoint(DisjointTensors pair) {
  if (on_device_ || depth() != 1) {
    throw error("T.assert_disjoint is checked at each call, so it belongs to the host's code")
        .with_fix("move it above T.device_entry()");
  }
  if (pair.first == pair.second || !parameter_number(kernel_, pair.first) ||
      !parameter_number(kernel_, pair.second)) {
    throw error("T.assert_disjoint takes two of the kernel's tensor parameters");
  }
  kernel_.disjoint.push_back(std::move(pair));
}

void KernelBuilder::device_entry() {
  if (on_device_ || depth() != 1) {
    throw error("T.device_entry() must stand once, at the top level of the kernel");
  }
  on_device_ = true;
  for (const Stmt& stmt : close()) {
    const auto* let = stmt.as<Let>();
    const bool is_formula = let && (let->value.type().is_integer() || let->value.type().is_bool());
    if (is_formula || stmt.as<Assert>()) {
      kernel_.host.push_back(stmt);
    } else if (let || stmt.as<View>()) {
      emit_all({stmt});
    } else {
      throw error(
          "the host can only name values and assert, and this comes before the device's code")
          .with_fix("move it below T.device_entry()")
          .at(stmt->location);
    }
  }
}

void KernelBuilder::declare_threads(int64_t count) {
  if (count > kMaxThreads) throw error("a CTA has at most {} threads, not {}", kMaxThreads, count);
  if (threads_ != 0 && threads_ != count) {
    throw error("this makes {} threads in a CTA, but an earlier scope id made {}", count, threads_);
  }
  threads_ = count;
}

Exprs KernelBuilder::scope_id(ScopeId id, const Exprs& extents) {
  if (!on_device_) {
    throw error("scope ids belong to the device's code").with_fix("call T.device_entry() first");
  }
  const size_t most = id <= ScopeId::thread ? 3 : 1;
  if (extents.size() > most) throw error("this scope id has at most {} extents", most);
  const bool declares = !extents.empty();
  const auto counted = [&](int threads_each, const Expr& index) -> Exprs {
    if (declares) declare_threads(int64_t{constant_extents(extents)[0]} * threads_each);
    return {index};
  };
  const auto fixed = [&](int extent, const Expr& rank) -> Exprs {
    if (declares && extents[0].constant() != extent) {
      throw error("the hardware fixes this scope id's extent at {}", extent);
    }
    return {rank % extent};
  };
  const Expr thread = special(Special::thread_rank);
  const Expr warp = special(Special::warp_rank);
  switch (id) {
    case ScopeId::cta:
      if (declares) declare(grid_, extents);
      return indices_along(Special::cta_x, extents.size());
    case ScopeId::cluster:
      if (declares) declare(clusters_, extents);
      return indices_along(Special::cluster_x, extents.size());
    case ScopeId::cta_in_cluster:
      if (declares) declare(cluster_, extents, "cluster");
      return indices_along(Special::cta_in_cluster_x, extents.size());
    case ScopeId::thread:
      if (extents.size() <= 1) return counted(1, thread);
      declare(block_, extents, "CTA");
      declare_threads(int64_t{(*block_)[0]} * (*block_)[1] * (*block_)[2]);
      return indices_along(Special::thread_x, extents.size());
    case ScopeId::warpgroup: return counted(kWarpgroupThreads, warp / kWarpgroupWarps);
    case ScopeId::warp: return counted(kWarpThreads, warp);
    case ScopeId::warp_in_warpgroup: return fixed(kWarpgroupWarps, warp);
    case ScopeId::thread_in_warpgroup: return fixed(kWarpgroupThreads, thread);
    case ScopeId::lane: return fixed(kWarpThreads, thread);
  }
  throw internal_error("unknown scope id");
}

int KernelBuilder::threads_in(Scope scope) const {
  if (scope < Scope::cta) return scope == Scope::warp ? kWarpThreads : kWarpgroupThreads;
  if (threads_ != 0) return static_cast<int>(threads_);
  throw error("this needs to know how many threads a CTA has")
      .with_fix("call T.thread_id([n]) before it");
}

int KernelBuilder::cluster_size() const {
  if (cluster_) return (*cluster_)[0] * (*cluster_)[1] * (*cluster_)[2];
  throw error("this needs to know how many CTAs a cluster has")
      .with_fix("call T.cta_id_in_cluster([n]) before it");
}

int KernelBuilder::place_role(int warps, int registers) {
  if (!on_device_ || depth() != 1) {
    throw error("a role must stand at the top level of the device's code")
        .with_fix("put loops and conditions inside the role");
  }
  if (registers != 0 && (registers < 24 || registers > 256 || registers % 8 != 0)) {
    throw error("a role's registers must be a multiple of 8 from 24 to 256, not {}", registers);
  }
  constexpr int kMaxWarps = kMaxThreads / kWarpThreads;
  const int first = round_up(role_warps_, warps % kWarpgroupWarps == 0 ? kWarpgroupWarps : 1);
  if (warps < 1 || warps > kMaxWarps - first) {
    throw error("this role asks for {} warps, and {} of a CTA's {} are left", warps,
                kMaxWarps - first, kMaxWarps);
  }
  role_warps_ = first + warps;
  has_budgets_ |= registers != 0;
  return first;
}

void KernelBuilder::reserve_shared(int64_t bytes) {
  if (bytes < 0 || bytes > (1 << 30)) throw error("no GPU has {} bytes of shared memory", bytes);
  kernel_.shared_bytes = std::max(kernel_.shared_bytes, static_cast<int>(bytes));
}

void KernelBuilder::set_min_ctas_per_sm(int count) {
  if (count < 1 || count > 32) throw error("an SM holds 1 to 32 CTAs, not {}", count);
  kernel_.min_ctas_per_sm = count;
}

void KernelBuilder::set_max_registers(int count) {
  if (count < 24 || count > 255) throw error("a thread has 24 to 255 registers, not {}", count);
  kernel_.max_registers = count;
}

void KernelBuilder::warn(std::string cause, std::string fix) {
  kernel_.warnings.push_back({std::move(cause), std::move(fix), location});
}

void KernelBuilder::settle_block() {
  const int role_threads = round_up(role_warps_, has_budgets_ ? kWarpgroupWarps : 1) * kWarpThreads;
  if (threads_ == 0 && role_threads == 0) {
    throw error("the kernel does not say how many threads a CTA has")
        .with_fix("call T.thread_id([n]), T.warp_id([n]) or T.warpgroup_id([n]), or use roles");
  }
  if (threads_ != 0 && role_threads != 0 && threads_ != role_threads) {
    throw error("the roles take {} threads, but the scope ids declare {}", role_threads, threads_)
        .with_fix("leave the extents out: the roles decide the size of the CTA");
  }
  kernel_.block =
      block_.value_or(std::array{std::max(static_cast<int>(threads_), role_threads), 1, 1});
}

void KernelBuilder::settle_grid() {
  kernel_.cluster = cluster_.value_or(kernel_.cluster);
  for (size_t i = 0; i < 3; ++i) {
    // Zero stands for a count that is not declared, or not a constant.
    const int64_t ctas = grid_.empty() ? 0 : grid_[i].constant().value_or(0);
    const int64_t clusters = clusters_.empty() ? 0 : clusters_[i].constant().value_or(0);
    int& cluster = kernel_.cluster[i];
    const bool has_both = ctas != 0 && clusters != 0;
    if (!cluster_ && has_both) {
      cluster = static_cast<int>(std::clamp<int64_t>(ctas / clusters, 1, kMaxThreads));
    }
    if (ctas % cluster != 0 || (has_both && ctas / cluster != clusters)) {
      throw error("a grid of {} CTAs does not divide into the clusters that are declared", ctas);
    }
    kernel_.grid[i] = !grid_.empty()       ? grid_[i]
                      : !clusters_.empty() ? clusters_[i] * cluster
                                           : integer(cluster);
  }
}

Kernel KernelBuilder::finish() {
  return located(kernel_.location, [&] {
    if (!on_device_) {
      throw error("{} never calls T.device_entry()", kernel_.name)
          .with_fix("call it where the device's code starts");
    }
    settle_block();
    settle_grid();
    kernel_.body = close();
    verify(kernel_);
    return std::move(kernel_);
  });
}

}  // namespace ww::compiler
