#include "runtime/cuda/tensor_map.h"

#include <array>
#include <bit>

#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

// The type matters only to reductions, so those that the driver lacks move as unsigned integers.
abi::MapElement element_of(DType dtype) {
  using enum abi::MapElement;
  switch (dtype) {
    case DType::int16:
    case DType::uint16: return uint16;
    case DType::int32: return int32;
    case DType::uint32: return uint32;
    case DType::int64: return int64;
    case DType::uint64: return uint64;
    case DType::float16: return float16;
    case DType::bfloat16: return bfloat16;
    case DType::float32: return float32;
    case DType::float64: return float64;
    case DType::float4_e2m1fn: return packed_uint4;
    default: return uint8;
  }
}

// The driver numbers its choices 0 for none, then 1 for `least`, 2 for twice that, and so on.
template <typename Choice>
Choice doubling_choice(unsigned bytes, unsigned least) {
  return static_cast<Choice>(std::bit_width(bytes / least));
}

// Drivers up to CUDA 13.1 can set bit 85 for a tensor under 128 KiB, where Blackwell needs it
// clear. Hopper ignores it. CUTLASS and Triton make the same repair.
void repair_small_tensor(abi::EncodedMap& encoded, const TensorMap& map, int driver_version) {
  if (driver_version > 13010) return;
  uint64_t bytes = map.extents[0] * bits_of(map.dtype) / 8;
  for (int d = 1; d < map.rank; ++d) bytes += (map.extents[d] - 1) * map.byte_strides[d];
  if (bytes < 128 * 1024) encoded.words[1] &= ~(uint64_t{1} << (85 - 64));
}

}  // namespace

abi::EncodedMap encode(const TensorMap& map, std::string_view tensor_name) {
  abi::EncodedMap encoded{};
  if (map.rank == 0) return encoded;

  static constexpr std::array<uint32_t, kMaxTensorMapRank> kEveryElement{1, 1, 1, 1, 1};
  const Driver& cu = driver();
  cu.check(cu.cuTensorMapEncodeTiled(
               &encoded, element_of(map.dtype), map.rank, reinterpret_cast<void*>(map.address),
               map.extents.data(), &map.byte_strides[1], map.box.data(), kEveryElement.data(),
               abi::MapInterleave::none, doubling_choice<abi::MapSwizzle>(map.swizzle_bytes, 32),
               doubling_choice<abi::MapPromotion>(map.l2_promotion_bytes, 64), abi::MapFill::zero),
           "encode a tensor map of", tensor_name);
  repair_small_tensor(encoded, map, cu.version);
  return encoded;
}

}  // namespace ww::cuda
