// Seeded choices for property tests.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace ww::compiler {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // From `least` to `most`, both included.
  int64_t between(int64_t least, int64_t most) {
    const uint64_t count = static_cast<uint64_t>(most) - least + 1;
    return static_cast<int64_t>(count == 0 ? engine_() : least + engine_() % count);
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[between(0, static_cast<int64_t>(values.size()) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ww::compiler
