// The GPUs that we compile for. This is all that anything knows of a chip: the compiler, the
// simulator, Python and kernels ask a Target for its features and limits, and compare no names.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ww {

enum class Feature : uint8_t {
  portable,  // what every target has
  fp8,
  clusters,
  tma,
  mbarrier_waits,  // try_wait, arrivals with a scope, and counts of bytes
  election,
  stmatrix,
  dependent_launch,
  register_budgets,
  packed_float32,
  launch_control,
  bulk_zeroing,  // st.bulk
  fp4,
  wide_atomics,  // of bfloat16, and of vectors beyond 32 bits
  mma_sync,
  scaled_mma_sync,  // with a scale for each block of fp8 or fp4
  wgmma,
  tcgen05,  // with tensor memory
};
constexpr int kFeatureCount = static_cast<int>(Feature::tcgen05) + 1;

// The enumerator's own name.
std::string_view name_of(Feature feature);
std::optional<Feature> parse_feature(std::string_view name);

// The products that one instruction of a tensor core takes.
struct MmaShape {
  Feature unit = Feature::mma_sync;
  int ctas = 1;
  int m = 0;       // in each CTA
  int n_step = 0;  // N is a multiple of this
  int max_n = 0;
  int k_bytes = 0;
};

struct Target {
  std::string_view name;
  int shared_bytes = 0;  // for one CTA
  int sm_count = 0;      // of a typical card, which the simulator takes
  int ptx_version = 0;   // the first that knows it, as 87 for 8.7
  uint32_t features = 0;
  int cluster_ctas = 1;  // the most; past 8, CUDA calls a cluster non-portable
  int registers_per_sm = 65'536;

  bool has(Feature feature) const { return ((features >> static_cast<int>(feature)) & 1) != 0; }
  std::vector<MmaShape> mma_shapes() const;
  // The shape in which `unit` makes `m` rows in each of `ctas`, or else its first.
  MmaShape mma_shape(Feature unit, int ctas = 1, int64_t m = 0) const;

  // The oldest first.
  static std::span<const Target> all();
  // Null if there is none.
  static const Target* find(std::string_view name);
  // Throws std::invalid_argument.
  static const Target& named(std::string_view name);
};

// The targets that have `feature`, such as "sm_120a or sm_121a", or "sm_90a or later".
std::string targets_with(Feature feature);

// Limits that all targets share.
constexpr int kMaxThreads = 1024;
constexpr int kNamedBarriers = 16;

}  // namespace ww
