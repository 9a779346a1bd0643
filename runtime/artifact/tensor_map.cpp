#include "runtime/artifact/tensor_map.h"

#include <fmt/format.h>

#include <utility>

#include "runtime/artifact/footprint.h"

namespace ww {
namespace {

constexpr int kMaxBoxExtent = 256;
constexpr int64_t kMaxExtent = int64_t{1} << 32;
constexpr int64_t kStrideLimit = int64_t{1} << 40;

// Of padded nibbles: the alignment of its address and strides, and the elements in a row of its
// box.
constexpr int kPaddedAlignment = 32;
constexpr int kPaddedRow = 128;

// The other padded element is a tf32, whose 19 bits lie in 32 and ask for nothing more.
bool pads_nibbles(const TensorMapRecipe& recipe) {
  return recipe.padded && recipe.dtype != DType::float32;
}

}  // namespace

std::string problem_with(const TensorMapRecipe& recipe) {
  const size_t rank = recipe.extents.size();
  if (rank < 1 || rank > kMaxTensorMapRank) {
    return fmt::format("has {} dimensions, but TMA takes 1 to {}", rank, kMaxTensorMapRank);
  }
  if (recipe.box.size() != rank || recipe.byte_strides.size() != rank - 1) {
    return fmt::format("has {} dimensions, so it needs a box of as many, and one stride fewer",
                       rank);
  }
  for (const int extent : recipe.box) {
    if (extent >= 1 && extent <= kMaxBoxExtent) continue;
    return fmt::format("has a box extent of {}, but TMA takes 1 to {}", extent, kMaxBoxExtent);
  }

  const int swizzle = recipe.swizzle_bytes;
  const int promotion = recipe.l2_promotion_bytes;
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    return fmt::format("has a swizzle of {}, not 0, 32, 64 or 128", swizzle);
  }
  if (promotion != 0 && promotion != 64 && promotion != 128 && promotion != 256) {
    return fmt::format("has an L2 promotion of {}, not 0, 64, 128 or 256", promotion);
  }
  if (pads_nibbles(recipe) &&
      (bits_of(recipe.dtype) != 4 || recipe.box[0] != kPaddedRow || swizzle % 128 != 0)) {
    return fmt::format(
        "is padded, so it needs 4-bit elements, box rows of {} of them, and a swizzle of 0 or 128",
        kPaddedRow);
  }

  const int row_bits = recipe.box[0] * bits_of(recipe.dtype);
  if (row_bits % (kTmaAlignment * 8) != 0) {
    return fmt::format("has box rows of {} bytes, not a multiple of {}", row_bits / 8.0,
                       kTmaAlignment);
  }
  if (swizzle != 0 && row_bits > swizzle * 8) {
    return fmt::format("has box rows of {} bytes, wider than its swizzle of {}", row_bits / 8,
                       swizzle);
  }
  return {};
}

TensorMap make_tensor_map(const Artifact& artifact, const TensorMapRecipe& recipe,
                          const TensorArgument& tensor, const Sizes& sizes) {
  const auto refusal = [&](const std::string& complaint) {
    return ArgumentError(artifact, recipe.parameter, complaint);
  };
  if (tensor.is_empty()) return {.dtype = recipe.dtype};

  TensorMap map{.address = tensor.address + sizes.value_of(recipe.byte_offset),
                .dtype = recipe.dtype,
                .rank = static_cast<int>(recipe.extents.size()),
                .swizzle_bytes = recipe.swizzle_bytes,
                .l2_promotion_bytes = recipe.l2_promotion_bytes,
                .padded = recipe.padded};
  for (int d = 0; d < map.rank; ++d) {
    const int64_t extent = sizes.value_of(recipe.extents[d]);
    if (extent == 0) return {.dtype = recipe.dtype};
    if (extent < 0 || extent > kMaxExtent) {
      throw refusal(fmt::format("has an extent of {}, but TMA needs 1 to {}", extent, kMaxExtent));
    }
    map.extents[d] = extent;
    map.box[d] = recipe.box[d];
  }
  if (const uint64_t step = pads_nibbles(recipe) ? kPaddedRow : 2;
      bits_of(recipe.dtype) == 4 && map.extents[0] % step != 0) {
    throw refusal(fmt::format("has rows of {} four-bit elements, but TMA needs a multiple of {}",
                              map.extents[0], step));
  }

  const int alignment = pads_nibbles(recipe) ? kPaddedAlignment : kTmaAlignment;
  // NumPy promises 16 bytes, and the simulator keeps only that much of a host address.
  const int base_alignment = tensor.device == kCpu ? kTmaAlignment : alignment;
  if (const uint64_t excess = map.address % base_alignment; excess != 0) {
    throw refusal(
        fmt::format("starts {} bytes past a multiple of {}, but TMA needs it aligned; pass a copy",
                    excess, base_alignment));
  }

  map.byte_strides[0] = (bits_of(recipe.dtype) + 7) / 8;
  for (int d = 1; d < map.rank; ++d) {
    const int64_t stride = sizes.value_of(recipe.byte_strides[d - 1]);
    const bool suits = stride >= 0 && stride < kStrideLimit && stride % alignment == 0;
    if (!suits && map.extents[d] > 1) {
      throw refusal(fmt::format(
          "has rows {} bytes apart, but TMA needs a multiple of {} below 2^40; pad the rows",
          stride, alignment));
    }
    map.byte_strides[d] = suits ? stride : alignment;  // the driver checks even an unused one
  }

  const auto& parameter = std::get<TensorParameter>(artifact.parameters[recipe.parameter].kind);
  if (!parameter.written || recipe.stored_columns == 0) return map;
  const uint64_t unit = kTmaAlignment * 8 / bits_of(recipe.dtype);
  if (map.extents[0] % unit != 0 && std::cmp_greater(recipe.stored_columns, map.extents[0])) {
    throw refusal(fmt::format(
        "has rows of {} elements, but needs a multiple of {}, since TMA stores whole {} bytes and "
        "would overwrite what follows each row; pass wider rows, or store them without TMA",
        map.extents[0], unit, kTmaAlignment));
  }
  if (reaches_outside(map, tensor)) {
    throw refusal(
        "is stored to through a tensor map that reaches beyond it; give the map the "
        "tensor's own extents and strides, or pass the tensor that it is a part of");
  }
  return map;
}

}  // namespace ww
