#include "runtime/sim/machine/tensor_map.h"

#include <stdexcept>

#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

// By element code. The codes after these are for sub-byte types.
constexpr auto kElementNames = std::to_array<std::string_view>(
    {"u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "f32", "f32"});
enum ElementCode : uint8_t {
  kTf32Code = 11,
  kFlushedTf32Code,
  kPackedNibbles,
  kPaddedNibbles,
  kPaddedSixBits
};

// By CUtensorMapDataType, which has f64, bf16 and flushed f32 in another order.
constexpr auto kDriverElementCodes =
    std::to_array<uint8_t>({0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14, 15});
// CUtensorMapSwizzle goes on from this one to the same width with larger atoms.
constexpr uint32_t kWidestSwizzle = 3;

uint8_t element_code_of(const TensorMap& map) {
  switch (map.dtype) {
    case DType::int16:
    case DType::uint16: return 1;
    case DType::uint32: return 2;
    case DType::int32: return 3;
    case DType::uint64: return 4;
    case DType::int64: return 5;
    case DType::float16: return 6;
    case DType::float32: return map.padded ? kTf32Code : 7;
    case DType::float64: return 9;
    case DType::bfloat16: return 10;
    case DType::float4_e2m1fn: return map.padded ? kPaddedNibbles : kPackedNibbles;
    default: return 0;
  }
}

}  // namespace

TensorMapObject TensorMapObject::encode(const TensorMap& map, uint64_t address) {
  if (map.rank == 0) return {};
  TensorMapObject object{.address = address};
  for (int d = 0; d < map.rank; ++d) {
    object.set_extent(d, map.extents[d]);
    object.set_box(d, map.box[d]);
    if (d > 0) object.set_byte_stride(d, map.byte_strides[d]);
  }
  object.element_strides.fill(1);
  object.last_dimension = map.rank - 1;
  object.element_code = element_code_of(map);
  object.swizzle_code = std::bit_width(static_cast<unsigned>(map.swizzle_bytes) / 32);
  return object;
}

TensorMapObject TensorMapObject::tiled(const TiledMap& map) {
  const auto refuse = [](const std::string& problem) {
    throw std::invalid_argument("the tensor map " + problem);
  };
  const size_t rank = map.extents.size();
  if (rank < 1 || rank > kMaxTensorMapRank) refuse(message("has rank {}, not 1 to 5", rank));
  if (map.byte_strides.size() != rank - 1 || map.box.size() != rank ||
      map.element_strides.size() != rank)
    refuse("does not have strides and a box of its own rank");
  if (map.data_type >= kDriverElementCodes.size() || map.interleave > 2 || map.swizzle > 6 ||
      map.fill > 1)
    refuse("has a data type, interleave, swizzle or fill that the driver lacks");

  TensorMapObject object{.address = map.address};
  for (int d = 0; d < std::ssize(map.extents); ++d) {
    object.set_extent(d, map.extents[d]);
    object.set_box(d, map.box[d]);
    if (d > 0) object.set_byte_stride(d, map.byte_strides[d - 1]);
    object.element_strides[d] = std::min<uint32_t>(map.element_strides[d], UINT8_MAX);
  }
  object.last_dimension = rank - 1;
  object.element_code = kDriverElementCodes[map.data_type];
  object.interleave_code = map.interleave;
  object.swizzle_code = std::min(map.swizzle, kWidestSwizzle);
  object.atom_code = map.swizzle - object.swizzle_code;
  object.fills_with_nan = map.fill;
  if (const std::string problem = object.problem(); !problem.empty()) refuse(problem);
  return object;
}

Type TensorMapObject::element() const {
  if (element_code == kPaddedSixBits) return {"b6", Type::Kind::untyped, 6};
  if (element_code >= kPackedNibbles) return {"b4", Type::Kind::untyped, 4};
  return parse_type(kElementNames.at(element_code)).value();
}

uint64_t TensorMapObject::span() const {
  uint64_t bytes = (extent(0) * element().bits + 7) / 8;
  for (int d = 1; d < rank(); ++d) bytes += (extent(d) - 1) * byte_stride(d);
  return bytes;
}

bool TensorMapObject::is_padded() const { return element_code > kPackedNibbles; }

bool TensorMapObject::rounds_to_tf32() const {
  return element_code == kTf32Code || element_code == kFlushedTf32Code;
}

std::string TensorMapObject::problem() const {
  if (address == 0) return "is of an empty tensor, or is not a tensor map";
  if (rank() > kMaxTensorMapRank || swizzle_code > 3 || element_code > kPaddedSixBits)
    return "is not a tensor map";
  if (interleave_code != 0 || atom_code > 1)
    return "asks for interleaving, flipped halves or 64-byte atoms, which are not modelled";
  if (fills_with_nan != 0 && !element().is_float())
    return "asks for NaN fill, but is not of floats";
  const uint64_t alignment = is_padded() ? 32 : 16;
  if (address % alignment != 0)
    return message("has a base address that is not a multiple of {}", alignment);
  for (int d = 0; d < rank(); ++d) {
    if (element_strides[d] < 1 || element_strides[d] > 8)
      return message("has an element stride of {}, not 1 to 8", element_strides[d]);
    if (box[d] < 1 || box[d] > 256) return message("has a box extent of {}, not 1 to 256", box[d]);
    if (extent(d) < 1 || extent(d) > uint64_t{1} << 32)
      return message("has an extent of {}, not 1 to 2^32", extent(d));
    if (d > 0 && byte_stride(d) % alignment != 0)
      return message("has a stride of {} bytes, not a multiple of {}", byte_stride(d), alignment);
  }
  if (is_padded() && (box[0] != 128 || extent(0) % 128 != 0 || swizzle().width % 128 != 0))
    return "has a padded type, which needs box rows of 128 elements, tensor rows of a multiple of "
           "that, and a swizzle of 128 bytes or none";
  if (element_code == kPackedNibbles && extent(0) % 2 != 0)
    return "has rows of an odd number of 4-bit elements";
  const uint32_t row_bits = box[0] * element().bits;
  if (row_bits % 128 != 0 || (swizzle_code != 0 && row_bits / 8 > swizzle().width))
    return message("has box rows of {} bytes, which must be a multiple of 16 and fit the swizzle",
                   row_bits / 8);
  return {};
}

}  // namespace ww::sim
