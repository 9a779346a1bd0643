// From a caller's arguments to a Launch. Every check on a call happens here, before anything runs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>
#include <variant>

#include "runtime/artifact/artifact.h"
#include "runtime/artifact/launch.h"
#include "runtime/artifact/scalar.h"

namespace ww {

// A call that its kernel cannot take. It names the parameter, what it got and what it needs.
class ArgumentError : public std::runtime_error {
 public:
  // "gemm: " and then the `problem`, which is the whole call's.
  ArgumentError(const Artifact& artifact, std::string_view problem);
  // "gemm: A has dtype float32, but needs float16", from a `complaint` that starts at "has".
  ArgumentError(const Artifact& artifact, size_t parameter, std::string_view complaint);
};

constexpr int kCpu = -1;  // in place of a GPU's index

struct TensorArgument {
  uint64_t address = 0;
  DType dtype = DType::float32;
  int device = kCpu;
  bool read_only = false;
  int rank = 0;
  std::array<int64_t, kMaxTensorRank> shape{};
  std::array<int64_t, kMaxTensorRank> strides{};  // in elements

  bool is_empty() const { return std::count(shape.begin(), shape.begin() + rank, 0) > 0; }
};

using Argument = std::variant<TensorArgument, Scalar>;

void check_argument_count(const Artifact& artifact, size_t count);

// The one device that all the tensors are on; kCpu if there are none.
int device_of(const Artifact& artifact, std::span<const Argument> arguments);

// The artifact must have passed validate().
Launch bind(const Artifact& artifact, std::span<const Argument> arguments, int sm_count);

// The same, for tensors whose memory the CPU will read and write.
Launch bind_on_cpu(const Artifact& artifact, std::span<const Argument> arguments, int sm_count);

}  // namespace ww
