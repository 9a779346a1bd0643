#include "compiler/target/target.h"

#include <fmt/ranges.h>

#include <array>
#include <vector>

#include "compiler/ir/diagnostic.h"

namespace ww::compiler {
namespace {

using enum Feature;

constexpr uint32_t set_of(auto... features) { return ((1U << static_cast<int>(features)) | ...); }

constexpr uint32_t kHopperAndLater = set_of(portable, fp8, clusters, register_budgets);
constexpr uint32_t kBlackwell =
    kHopperAndLater | set_of(packed_float32, launch_control, fp4, tcgen05);

constexpr auto kTargets = std::to_array<Target>({
    {"sm_80", 166'912, set_of(portable)},
    {"sm_89", 101'376, set_of(portable, fp8)},
    {"sm_90a", 232'448, kHopperAndLater | set_of(wgmma)},
    {"sm_100a", 232'448, kBlackwell},
    {"sm_103a", 232'448, kBlackwell},
    {"sm_120", 101'376, set_of(portable, fp8, clusters, launch_control)},
});

}  // namespace

void Target::require(Feature feature, std::string_view what) const {
  if (has(feature)) return;
  throw error("{} is not available on {}", what, name)
      .with_fix("compile for {}", targets_with(feature));
}

std::span<const Target> Target::all() { return kTargets; }

const Target& Target::named(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  throw error("there is no target '{}'", name).with_fix("choose {}", targets_with(portable));
}

std::string targets_with(Feature feature) {
  std::vector<std::string_view> names;
  for (const Target& target : kTargets) {
    if (target.has(feature)) names.push_back(target.name);
  }
  if (names.size() == 1) return std::string(names[0]);
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

}  // namespace ww::compiler
