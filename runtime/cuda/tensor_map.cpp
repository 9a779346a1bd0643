#include "runtime/cuda/tensor_map.h"

#include <array>
#include <bit>

#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

// The type matters only to reductions, so those that the driver lacks move as unsigned integers.
abi::MapElement element_of(const TensorMap& map) {
  using enum abi::MapElement;
  switch (map.dtype) {
    case DType::int16:
    case DType::uint16: return uint16;
    case DType::int32: return int32;
    case DType::uint32: return uint32;
    case DType::int64: return int64;
    case DType::uint64: return uint64;
    case DType::float16: return float16;
    case DType::bfloat16: return bfloat16;
    case DType::float32: return map.padded ? tf32 : float32;
    case DType::float64: return float64;
    case DType::float4_e2m1fn: return map.padded ? padded_uint4 : packed_uint4;
    default: return uint8;
  }
}

// The driver numbers its choices 0 for none, then 1 for `least`, 2 for twice that, and so on.
template <typename Choice>
Choice doubling_choice(unsigned bytes, unsigned least) {
  return static_cast<Choice>(std::bit_width(bytes / least));
}

// Bit 85 lets Blackwell's TMA read 128 KiB from the map's base, even for a box that is clipped, and
// some drivers set it for a smaller tensor. NVIDIA's release notes say to clear it, and CUTLASS
// does so up to the driver of CUDA 13.1: a later one may lay the opaque map out otherwise. Hopper
// ignores the bit. The tensor's own size counts, since a map's extents may exceed it.
void repair_small_tensor(abi::EncodedMap& encoded, const TensorMap& map, const TensorSpan& tensor) {
  constexpr int kLastFaultyDriver = 13010;
  constexpr uint64_t kReadAhead = uint64_t{128} * 1024;
  if (driver().version > kLastFaultyDriver) return;
  if (map.address < tensor.address || map.address + kReadAhead > tensor.address + tensor.bytes) {
    encoded.words[1] &= ~(uint64_t{1} << (85 - 64));
  }
}

}  // namespace

abi::EncodedMap encode(const TensorMap& map, const TensorSpan& tensor,
                       std::string_view tensor_name) {
  abi::EncodedMap encoded{};
  if (map.rank == 0) return encoded;

  static constexpr std::array<uint32_t, kMaxTensorMapRank> kEveryElement{1, 1, 1, 1, 1};
  const Driver& cu = driver();
  cu.check(cu.cuTensorMapEncodeTiled(
               &encoded, element_of(map), map.rank, reinterpret_cast<void*>(map.address),
               map.extents.data(), &map.byte_strides[1], map.box.data(), kEveryElement.data(),
               abi::MapInterleave::none, doubling_choice<abi::MapSwizzle>(map.swizzle_bytes, 32),
               doubling_choice<abi::MapPromotion>(map.l2_promotion_bytes, 64), abi::MapFill::zero),
           "encode a tensor map of", tensor_name);
  repair_small_tensor(encoded, map, tensor);
  return encoded;
}

}  // namespace ww::cuda
