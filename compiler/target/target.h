// The GPUs that we compile for, and what each can do.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ww::compiler {

enum class Feature : uint8_t {
  portable,
  fp8,
  clusters,  // with TMA, mbarrier transactions, elections and stmatrix
  register_budgets,
  wgmma,
  packed_float32,
  launch_control,
  fp4,
  tcgen05,
};

struct Target {
  std::string_view name;
  int shared_bytes = 0;  // for one CTA
  uint32_t features = 0;

  bool has(Feature feature) const { return ((features >> static_cast<int>(feature)) & 1) != 0; }

  // Throws a CompileError that says `what` needs `feature`, and where to find it.
  void require(Feature feature, std::string_view what) const;

  static std::span<const Target> all();
  // Throws CompileError.
  static const Target& named(std::string_view name);
};

// The names of the targets that have `feature`, such as "sm_100a or sm_103a".
std::string targets_with(Feature feature);

// Limits that all targets share.
constexpr int kMaxThreads = 1024;
constexpr int kMaxClusterSize = 8;
constexpr int kRegistersPerSm = 65536;

}  // namespace ww::compiler
