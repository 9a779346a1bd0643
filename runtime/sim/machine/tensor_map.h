#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/artifact/launch.h"
#include "runtime/sim/ptx/type.h"

namespace ww::sim {

constexpr uint32_t kChunk = 16;  // the bytes that a swizzle moves as a whole

// Where a swizzle of `width` bytes puts a shared address: its 16-byte chunk (or, on Blackwell, its
// 32-byte atom) is exchanged with another of its row, by the row's number. Width 0 is no swizzle.
struct Swizzle {
  uint32_t width = 0;
  uint32_t atom = kChunk;

  [[nodiscard]] uint32_t operator()(uint32_t address, uint32_t base_row = 0) const {
    return address ^ (((address >> 7) - base_row) * atom & (std::max(width, 1U) - 1));
  }
};

// What cuTensorMapEncodeTiled takes, with the driver's own codes. Dimension 0 is the innermost.
struct TiledMap {
  uint64_t address = 0;
  uint32_t data_type = 0;
  std::vector<uint64_t> extents;
  std::vector<uint64_t> byte_strides;  // of dimensions 1 and up
  std::vector<uint32_t> box;
  std::vector<uint32_t> element_strides;
  uint32_t interleave = 0;
  uint32_t swizzle = 0;
  uint32_t fill = 0;
};

// The 128 opaque bytes of a tensor map. The layout is the simulator's own, and each field holds the
// code that tensormap.replace gives it, so that a kernel can build a map from zeroes. Kernels that
// copy the driver's maps rely on two things more: the address comes first, and the last 64 bytes
// are zero. Here they are, unless an extent or a stride outgrows 32 bits.
struct TensorMapObject {
  static constexpr int kSizes = 2 * kMaxTensorMapRank - 1;  // the extents, and then the strides

  uint64_t address = 0;
  std::array<uint32_t, kSizes> low_sizes{};
  std::array<uint16_t, kMaxTensorMapRank> box{};
  std::array<uint8_t, kMaxTensorMapRank> element_strides{};
  uint8_t last_dimension : 4 = 0;
  uint8_t interleave_code : 4 = 0;
  uint8_t element_code = 0;
  uint8_t swizzle_code = 0;
  uint8_t atom_code = 0;
  uint8_t fills_with_nan = 0;
  std::array<uint32_t, kSizes> high_sizes{};
  std::array<uint8_t, 28> unused{};

  static TensorMapObject encode(const TensorMap& map, uint64_t address);
  // Throws std::invalid_argument, with the problem, for a map that no instruction could use.
  static TensorMapObject tiled(const TiledMap& map);

  // Why the hardware would refuse the map or the simulator cannot use it; empty if neither.
  [[nodiscard]] std::string problem() const;

  [[nodiscard]] int rank() const { return last_dimension + 1; }
  [[nodiscard]] uint64_t extent(int d) const { return size(d); }
  [[nodiscard]] uint64_t byte_stride(int d) const {
    return size(kMaxTensorMapRank + d - 1);
  }  // from 1
  void set_extent(int d, uint64_t value) { set_size(d, value); }
  void set_byte_stride(int d, uint64_t value) { set_size(kMaxTensorMapRank + d - 1, value); }
  void set_box(int d, uint64_t value) { box[d] = std::min<uint64_t>(value, UINT16_MAX); }
  [[nodiscard]] Type element() const;
  // The bytes from the tensor's first element to the end of its last.
  [[nodiscard]] uint64_t span() const;
  // Whether each 16 elements, though narrower than a byte, take 16 bytes of shared memory.
  [[nodiscard]] bool is_padded() const;
  // Whether a load rounds its float32 elements to tf32.
  [[nodiscard]] bool rounds_to_tf32() const;
  [[nodiscard]] Swizzle swizzle() const {
    return {swizzle_code == 0 ? 0 : 16U << swizzle_code, 16U << atom_code};
  }

 private:
  [[nodiscard]] uint64_t size(int i) const { return uint64_t{high_sizes[i]} << 32 | low_sizes[i]; }
  void set_size(int i, uint64_t value) {
    low_sizes[i] = value;
    high_sizes[i] = value >> 32;
  }
};
static_assert(sizeof(TensorMapObject) == 128 && offsetof(TensorMapObject, high_sizes) == 64);

constexpr uint64_t kTensorMapAlignment = 64;

}  // namespace ww::sim
