// One call of an Artifact with every argument checked and every formula worked out: what the CUDA
// driver and the simulator both start from.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/artifact/artifact.h"

namespace ww {

constexpr int kMaxTensorMapRank = 5;
constexpr int kTmaAlignment = 16;  // in bytes, of a tensor map's address, strides and box rows

// The fields of a tiled tensor map, within the hardware's limits. Dimension 0 is the innermost.
struct TensorMap {
  uint64_t address = 0;
  DType dtype = DType::float16;
  int rank = 0;  // 0 for an empty tensor, which no instruction may use
  std::array<uint64_t, kMaxTensorMapRank> extents{};
  std::array<uint64_t, kMaxTensorMapRank> byte_strides{};  // [0] is the element's size
  std::array<uint32_t, kMaxTensorMapRank> box{};
  int swizzle_bytes = 0;
  int l2_promotion_bytes = 0;
  bool padded = false;
  bool operator==(const TensorMap&) const = default;
};

// The bytes that a tensor spans, from its first element to the end of its last.
struct TensorSpan {
  int parameter = 0;
  uint64_t address = 0;
  uint64_t bytes = 0;
};

// Host memory that a simulated kernel may reach, though it is no tensor parameter.
struct Buffer {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool read_only = false;
  // If it is a tensor, these are as a parameter's.
  int element_bits = 8;
  Arrangement arrangement;
  bool read_early = false;
};

using StructBytes = std::vector<std::byte>;

struct Launch {
  std::array<uint32_t, 3> grid{1, 1, 1};  // in CTAs; a zero means that there is nothing to run
  // One for each of Artifact::arguments. An address or a scalar sits in the low bits.
  std::vector<std::variant<uint64_t, TensorMap, StructBytes>> arguments;
  std::vector<TensorSpan> tensors;
  std::vector<Arrangement> arrangements;  // by parameter; only bind_on_cpu gives them
  std::vector<Buffer> buffers;
};

}  // namespace ww
