// A warp's 32 lanes, as a set and as a vector.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace ww::sim {

constexpr int kWarpSize = 32;

using Lanes = uint32_t;
constexpr Lanes kAllLanes = ~Lanes{0};

template <class T>
using PerLane = std::array<T, kWarpSize>;

constexpr Lanes lane_bit(int lane) { return Lanes{1} << lane; }
constexpr Lanes lanes_below(int lane) { return static_cast<Lanes>((uint64_t{1} << lane) - 1); }
constexpr bool has_lane(Lanes lanes, int lane) { return ((lanes >> lane) & 1) != 0; }
constexpr int first_lane(Lanes lanes) { return std::countr_zero(lanes); }

// The set bits of a mask, in rising order: `for (int lane : Each(lanes))`.
class Each {
 public:
  explicit constexpr Each(uint32_t mask) : mask_(mask) {}
  [[nodiscard]] constexpr Each begin() const { return *this; }
  [[nodiscard]] static constexpr Each end() { return Each(0); }
  constexpr int operator*() const { return std::countr_zero(mask_); }
  constexpr void operator++() { mask_ &= mask_ - 1; }
  constexpr bool operator==(const Each&) const = default;

 private:
  uint32_t mask_;
};

// Calls `visit(value, lanes)` once for each distinct value, with the lanes that hold it.
template <class T, class Visit>
void for_each_distinct(const PerLane<T>& values, Lanes lanes, Visit visit) {
  while (lanes != 0) {
    const T value = values[first_lane(lanes)];
    Lanes same = 0;
    for (int lane : Each(lanes))
      if (values[lane] == value) same |= lane_bit(lane);
    visit(value, same);
    lanes &= ~same;
  }
}

}  // namespace ww::sim
