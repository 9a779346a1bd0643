#include "runtime/cudart/device.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <string>

#include "runtime/cudart/errors.h"
#include "runtime/sim/lanes.h"
#include "runtime/sim/machine/address_map.h"

namespace ww::cudart {
namespace {

using sim::kWarpSize;

constexpr int kLastAttribute = 160;
constexpr int kSchedulers = 4;  // each has a quarter of an SM's registers
constexpr int kRegisterUnit = 8;
constexpr int kSharedUnit = 128;

constexpr uint64_t round_up(uint64_t n, uint64_t unit) { return (n + unit - 1) / unit * unit; }

const Target& nearest_target(int capability) {
  return *std::ranges::min_element(Target::all(), {}, [&](const Target& target) {
    return std::abs(std::stoi(std::string(target.name.substr(sizeof("sm")))) - capability);
  });
}

}  // namespace

Device::Device(int capability, int sm_count)
    : capability(capability),
      target(nearest_target(capability)),
      sm_count(sm_count > 0 ? sm_count : target.sm_count) {}

// The chips for data centres are the ones with much shared memory, and they hold more warps too.
int Device::warps_per_sm() const { return target.shared_bytes > 128 << 10 ? 64 : 48; }
int Device::max_ctas_per_sm() const { return warps_per_sm() / 2; }

int Device::attribute(int number) const {
  if (number < 1 || number > kLastAttribute) throw Refusal{Status::invalid_value};
  const auto values = std::to_array<std::pair<int, int>>({
      {1, kMaxThreads},                              // MaxThreadsPerBlock
      {2, kMaxThreads},                              // MaxBlockDimX
      {3, kMaxThreads},                              // MaxBlockDimY
      {4, 64},                                       // MaxBlockDimZ
      {5, INT_MAX},                                  // MaxGridDimX
      {6, 65'535},                                   // MaxGridDimY
      {7, 65'535},                                   // MaxGridDimZ
      {8, kPlainSharedBytes},                        // MaxSharedMemoryPerBlock
      {9, 64 << 10},                                 // TotalConstantMemory
      {10, kWarpSize},                               // WarpSize
      {11, INT_MAX},                                 // MaxPitch
      {12, target.registers_per_sm},                 // MaxRegistersPerBlock
      {13, 1'000},                                   // ClockRate, in kHz: clocks count instructions
      {14, 512},                                     // TextureAlignment
      {15, 1},                                       // GpuOverlap
      {16, sm_count},                                // MultiProcessorCount
      {19, 1},                                       // CanMapHostMemory
      {31, 1},                                       // ConcurrentKernels
      {36, 1'000},                                   // MemoryClockRate
      {37, 64},                                      // GlobalMemoryBusWidth
      {38, 1 << 20},                                 // L2CacheSize, which benchmarks flush
      {39, warps_per_sm() * kWarpSize},              // MaxThreadsPerMultiProcessor
      {40, 2},                                       // AsyncEngineCount
      {41, 1},                                       // UnifiedAddressing
      {51, 32},                                      // TexturePitchAlignment
      {75, capability / 10},                         // ComputeCapabilityMajor
      {76, capability % 10},                         // ComputeCapabilityMinor
      {78, 1},                                       // StreamPrioritiesSupported
      {79, 1},                                       // GlobalL1CacheSupported
      {80, 1},                                       // LocalL1CacheSupported
      {81, target.shared_bytes + sim::kSharedBase},  // MaxSharedMemoryPerMultiprocessor
      {82, target.registers_per_sm},                 // MaxRegistersPerMultiprocessor
      {83, 1},                                       // ManagedMemory
      {87, 2},                                       // SingleToDoublePrecisionPerfRatio
      {89, 1},                                       // ConcurrentManagedAccess
      {90, 1},                                       // ComputePreemptionSupported
      {91, 1},                                       // CanUseHostPointerForRegisteredMem
      {95, 1},                                       // CooperativeLaunch
      {97, target.shared_bytes},                     // MaxSharedMemoryPerBlockOptin
      {99, 1},                                       // HostRegisterSupported
      {106, max_ctas_per_sm()},                      // MaxBlocksPerMultiprocessor
      {108, 1 << 19},                                // MaxPersistingL2CacheSize
      {109, 1 << 27},                                // MaxAccessPolicyWindowSize
      {111, sim::kSharedBase},                       // ReservedSharedMemoryPerBlock
      {115, 1},                                      // MemoryPoolsSupported
      {120, target.has(Feature::clusters)},          // ClusterLaunch
      {127, target.has(Feature::tma)},               // the driver's TENSOR_MAP_ACCESS_SUPPORTED
  });
  // The others are of things that the device does not have.
  const auto* found = std::ranges::find(values, number, &std::pair<int, int>::first);
  return found != values.end() ? found->second : 0;
}

int Device::warps_that_fit(int registers) const {
  const auto of_warp =
      static_cast<int>(round_up(std::max(registers, 1), kRegisterUnit)) * kWarpSize;
  return std::min(target.registers_per_sm / kSchedulers / of_warp * kSchedulers, warps_per_sm());
}

int Device::max_threads(int registers) const {
  return std::min(warps_that_fit(registers) * kWarpSize, kMaxThreads);
}

int Device::ctas_per_sm(int threads, int registers, uint64_t shared_bytes) const {
  if (threads < 1) throw Refusal{Status::invalid_value, "the block has no threads"};
  if (threads > kMaxThreads || shared_bytes > static_cast<uint64_t>(target.shared_bytes)) return 0;
  const int by_warps = warps_that_fit(registers) / ((threads + kWarpSize - 1) / kWarpSize);
  const auto by_shared = static_cast<int>((target.shared_bytes + sim::kSharedBase) /
                                          round_up(shared_bytes + sim::kSharedBase, kSharedUnit));
  return std::min({by_warps, by_shared, max_ctas_per_sm()});
}

}  // namespace ww::cudart
