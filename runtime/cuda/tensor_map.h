// Tensor maps as the 128 bytes that TMA reads.
#pragma once

#include <string_view>

#include "runtime/artifact/launch.h"
#include "runtime/cuda/driver_abi.h"

namespace ww::cuda {

// Needs a current context. The map of an empty tensor is all zeros. `tensor` is the one that it
// describes.
abi::EncodedMap encode(const TensorMap& map, const TensorSpan& tensor,
                       std::string_view tensor_name);

}  // namespace ww::cuda
