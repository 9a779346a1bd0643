// A caller's tensor, with its dtype and rank in its C++ type: what generated headers take.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "runtime/artifact/bind.h"

namespace ww {

template <size_t kRank>
constexpr std::array<int64_t, kRank> row_major(const std::array<int64_t, kRank>& shape) {
  std::array<int64_t, kRank> strides{};
  int64_t size = 1;
  for (size_t d = kRank; d-- > 0; size *= shape[d]) strides[d] = size;
  return strides;
}

//   Tensor<DType::float16, 2> a{.data = pointer, .device = 0, .shape = {m, k}};
template <DType kType, size_t kRank, typename Data = void>
  requires(kRank <= kMaxTensorRank)
struct Tensor {
  Data* data = nullptr;
  int device = kCpu;  // or a GPU's index
  std::array<int64_t, kRank> shape{};
  std::array<int64_t, kRank> strides = row_major(shape);  // in elements

  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer becomes a pointer to const
  operator Tensor<kType, kRank, const void>() const
    requires(!std::is_const_v<Data>)
  {
    return {data, device, shape, strides};
  }

  Argument argument() const {
    TensorArgument tensor{.address = reinterpret_cast<uintptr_t>(data),
                          .dtype = kType,
                          .device = device,
                          .read_only = std::is_const_v<Data>,
                          .rank = kRank};
    std::ranges::copy(shape, tensor.shape.begin());
    std::ranges::copy(strides, tensor.strides.begin());
    return tensor;
  }
};

template <DType kType, size_t kRank>
using ConstTensor = Tensor<kType, kRank, const void>;

}  // namespace ww
