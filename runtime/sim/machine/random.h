#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace ww::sim {

// SplitMix64. The standard's distributions differ between libraries, and a seed must not.
class Random {
 public:
  Random(uint64_t seed, uint64_t stream) : state_(mix(mix(seed) + stream)) {}

  static constexpr uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  uint32_t below(uint64_t bound) {
    state_ += 0x9E3779B97F4A7C15;
    return static_cast<uint32_t>((mix(state_) >> 32) * bound >> 32);
  }

  bool one_in(uint32_t odds) { return below(odds) == 0; }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace ww::sim
