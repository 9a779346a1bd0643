#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "runtime/sim/machine/register_marks.h"

namespace ww::sim {

// The local memory of a warp's threads. It is an extension of their registers, so an undefined
// value may be stored here, and is still undefined when it is loaded.
class LocalMemory {
 public:
  LocalMemory(uint32_t bytes_each, bool checking)
      : checking_(checking),
        bytes_each_(bytes_each),
        bytes_(size_t{bytes_each} * kWarpSize),
        marks_(checking ? bytes_.size() : 0) {}

  static constexpr uint32_t kMaxBytesEach = 512 * 1024;

  [[nodiscard]] uint32_t bytes_each() const { return bytes_each_; }
  // Makes room for a deeper stack.
  void grow_to(uint32_t bytes_each) {
    if (bytes_each <= bytes_each_) return;
    LocalMemory larger(std::max(bytes_each, bytes_each_ + bytes_each_ / 2), checking_);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      std::copy_n(at(lane, 0), bytes_each_, larger.at(lane, 0));
      if (checking_)
        std::copy_n(marks_.data() + place(lane, 0), bytes_each_,
                    larger.marks_.data() + larger.place(lane, 0));
    }
    *this = std::move(larger);
  }
  std::byte* at(int lane, uint64_t address) { return bytes_.data() + place(lane, address); }

  // These two take up to eight bytes.
  [[nodiscard]] Undefined undefined(int lane, uint64_t address, size_t bytes) const {
    Undefined result;
    for (size_t i = 0; i < bytes && !marks_.empty(); ++i)
      if (const Mark mark = marks_[place(lane, address + i)]; mark.undefined != 0)
        result = {result.bits | uint64_t{mark.undefined} << 8 * i, mark.origin};
    return result;
  }
  void mark(int lane, uint64_t address, size_t bytes, Undefined undefined) {
    for (size_t i = 0; i < bytes && !marks_.empty(); ++i)
      marks_[place(lane, address + i)] = {static_cast<uint8_t>(undefined.bits >> 8 * i),
                                          undefined.origin};
  }

  void undefine(int lane, uint64_t address, size_t bytes, Origin origin) {
    std::fill_n(marks_.data() + place(lane, address), bytes, Mark{.origin = origin});
  }

 private:
  struct Mark {
    uint8_t undefined = UINT8_MAX;
    Origin origin = kUnknownOrigin;
  };

  [[nodiscard]] size_t place(int lane, uint64_t address) const {
    return lane * size_t{bytes_each_} + address;
  }

  bool checking_;
  uint32_t bytes_each_;
  std::vector<std::byte> bytes_;
  std::vector<Mark> marks_;
};

}  // namespace ww::sim
