#pragma once

#include <cstdint>

#include "runtime/artifact/target.h"

namespace ww::cudart {

// The one GPU that the program sees. Its limits are those of the nearest Target.
class Device {
 public:
  static constexpr uint64_t kMemoryBytes = uint64_t{80} << 30;
  static constexpr int kPlainSharedBytes = 48 << 10;  // a CTA must ask for more
  static constexpr int kPortableCluster = 8;

  // `capability` is such as 90. An `sm_count` of 0 means the target's.
  Device(int capability, int sm_count);

  const int capability;
  const Target& target;
  const int sm_count;

  // By its number in cudaDeviceAttr, which is the driver's too.
  [[nodiscard]] int attribute(int number) const;
  [[nodiscard]] int max_threads(int registers) const;
  [[nodiscard]] int ctas_per_sm(int threads, int registers, uint64_t shared_bytes) const;

 private:
  [[nodiscard]] int warps_per_sm() const;
  [[nodiscard]] int max_ctas_per_sm() const;
  [[nodiscard]] int warps_that_fit(int registers) const;
};

}  // namespace ww::cudart
