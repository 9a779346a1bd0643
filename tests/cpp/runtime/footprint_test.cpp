#include "runtime/artifact/footprint.h"

#include <set>

#include "tests/cpp/catch.h"
#include "tests/cpp/compiler/random.h"

namespace ww {
namespace {

std::set<uint64_t> bytes_of(const TensorArgument& tensor) {
  const int size = bits_of(tensor.dtype) / 8;
  std::set<uint64_t> bytes;
  for (int i = 0; i < size; ++i) bytes.insert(tensor.address + i);
  for (int d = 0; d < tensor.rank; ++d) {
    std::set<uint64_t> wider;
    for (const uint64_t byte : bytes) {
      for (int64_t i = 0; i < tensor.shape[d]; ++i)
        wider.insert(byte + i * tensor.strides[d] * size);
    }
    bytes = wider;
  }
  return bytes;
}

TEST_CASE("two tensors overlap exactly when they share a byte") {
  compiler::Random random(1);
  const auto below = [&](int limit) { return static_cast<int>(random.between(0, limit - 1)); };
  const auto any_tensor = [&] {
    constexpr std::array kTypes{DType::uint8, DType::float16, DType::float32};
    TensorArgument tensor{1000U + below(80), kTypes[below(3)], kCpu, false, below(4)};
    for (int d = 0; d < tensor.rank; ++d) {
      tensor.shape[d] = below(5);
      tensor.strides[d] = below(14);
    }
    return tensor;
  };
  int overlapping = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorArgument a = any_tensor();
    const TensorArgument b = any_tensor();
    const std::set<uint64_t> first = bytes_of(a);
    const bool shares =
        std::ranges::any_of(bytes_of(b), [&](uint64_t byte) { return first.contains(byte); });
    REQUIRE(overlap(a, b) == shares);
    overlapping += shares ? 1 : 0;
  }
  CHECK(overlapping > 200);
}

TEST_CASE("interleaved views of a huge tensor are told apart") {
  const TensorArgument even{4096, DType::float32, kCpu, false, 2, {1 << 20, 1 << 12}, {1 << 14, 2}};
  const TensorArgument odd{4100, DType::float32, kCpu, false, 2, {1 << 19, 1 << 11}, {1 << 15, 4}};
  CHECK_FALSE(overlap(even, odd));
  CHECK(overlap(even, {4104, DType::float32, kCpu, false, 2, odd.shape, odd.strides}));
}

}  // namespace
}  // namespace ww
