// A caller's number as the bits that a kernel receives.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "runtime/artifact/dtype.h"

namespace ww {

// The unsigned alternative is needed only above the signed range.
using Scalar = std::variant<int64_t, uint64_t, double>;

// The value in the low bits, or nothing if `dtype` cannot hold it. Floats round to nearest even,
// but never to infinity, nor into a format that has only powers of two. No float is an integer.
std::optional<uint64_t> encode_scalar(Scalar value, DType dtype);

}  // namespace ww
