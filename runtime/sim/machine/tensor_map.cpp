#include "runtime/sim/machine/tensor_map.h"

#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

// By element code. The codes after these are for padded sub-byte types.
constexpr auto kElementNames = std::to_array<std::string_view>(
    {"u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "f32", "f32"});
constexpr uint8_t kPackedNibbles = 13;

uint8_t element_code_of(DType dtype) {
  switch (dtype) {
    case DType::int16:
    case DType::uint16: return 1;
    case DType::uint32: return 2;
    case DType::int32: return 3;
    case DType::uint64: return 4;
    case DType::int64: return 5;
    case DType::float16: return 6;
    case DType::float32: return 7;
    case DType::float64: return 9;
    case DType::bfloat16: return 10;
    case DType::float4_e2m1fn: return kPackedNibbles;
    default: return 0;
  }
}

}  // namespace

TensorMapObject TensorMapObject::encode(const TensorMap& map, uint64_t address) {
  if (map.rank == 0) return {};
  TensorMapObject object{.address = address, .extents = map.extents, .box = map.box};
  std::copy(map.byte_strides.begin() + 1, map.byte_strides.end(), object.byte_strides.begin());
  object.element_strides.fill(1);
  object.last_dimension = map.rank - 1;
  object.element_code = element_code_of(map.dtype);
  object.swizzle_code = std::bit_width(static_cast<unsigned>(map.swizzle_bytes) / 32);
  return object;
}

Type TensorMapObject::element() const {
  if (element_code == kPackedNibbles) return {"b4", Type::Kind::untyped, 4};
  return parse_type(kElementNames.at(element_code)).value();
}

std::string TensorMapObject::problem() const {
  if (address == 0) return "is of an empty tensor, or is not a tensor map";
  if (rank() > kMaxTensorMapRank || swizzle_code > 3) return "is not a tensor map";
  if (element_code > kPackedNibbles) return "has a padded sub-byte type, which is not modelled";
  if (interleave_code != 0 || atom_code > 1 || fills_with_nan != 0)
    return "asks for interleaving, 64-byte atoms or NaN fill, which are not modelled";
  if (address % 16 != 0) return "has a base address that is not a multiple of 16";
  for (int d = 0; d < rank(); ++d) {
    if (element_strides[d] != 1) return "has an element stride other than 1, which is not modelled";
    if (box[d] < 1 || box[d] > 256) return message("has a box extent of {}, not 1 to 256", box[d]);
    if (extents[d] < 1 || extents[d] > uint64_t{1} << 32)
      return message("has an extent of {}, not 1 to 2^32", extents[d]);
    if (d > 0 && byte_strides[d - 1] % 16 != 0)
      return message("has a stride of {} bytes, not a multiple of 16", byte_strides[d - 1]);
  }
  const uint32_t row_bits = box[0] * element().bits;
  if (row_bits % 128 != 0 || (swizzle_code != 0 && row_bits / 8 > swizzle().width))
    return message("has box rows of {} bytes, which must be a multiple of 16 and fit the swizzle",
                   row_bits / 8);
  return {};
}

}  // namespace ww::sim
