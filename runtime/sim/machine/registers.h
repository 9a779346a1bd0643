#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// A warp's registers.
class Registers {
 public:
  explicit Registers(const Program& program)
      : slots_(program.register_slots), constants_(program.constants.data()) {}

  // T is bool for a predicate, and is 64 bits wide exactly if the operand is.
  template <class T>
  [[nodiscard, gnu::always_inline]] PerLane<T> read(Operand operand) const {
    PerLane<T> values;
    if constexpr (std::is_same_v<T, bool>) {
      const Lanes mask = test(operand);
      for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = has_lane(mask, lane);
    } else if constexpr (sizeof(T) < 4) {
      const auto words = read<uint32_t>(operand);
      for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = static_cast<T>(words[lane]);
    } else {
      std::memcpy(values.data(), data(operand), sizeof(values));
    }
    return values;
  }

  template <class T>
  [[gnu::always_inline]] void write(Operand operand, const PerLane<T>& values, Lanes lanes) {
    if constexpr (std::is_same_v<T, bool>) {
      Lanes mask = 0;
      for (int lane = 0; lane < kWarpSize; ++lane) mask |= Lanes{values[lane]} << lane;
      assign(operand, mask, lanes);
    } else if constexpr (sizeof(T) < 4) {
      PerLane<uint32_t> words;
      for (int lane = 0; lane < kWarpSize; ++lane) words[lane] = values[lane];
      write(operand, words, lanes);
    } else if (lanes == kAllLanes) {
      std::memcpy(storage(operand), values.data(), sizeof(values));
    } else {
      for (int lane : Each(lanes))
        std::memcpy(storage(operand) + lane * sizeof(T), &values[lane], sizeof(T));
    }
  }

  // One lane, of an operand of any width.
  [[nodiscard]] uint64_t get(Operand operand, int lane) const {
    return operand.wide ? element<uint64_t>(operand, lane) : element<uint32_t>(operand, lane);
  }
  [[nodiscard]] uint32_t word(Operand operand, int lane) const {
    return static_cast<uint32_t>(get(operand, lane));
  }
  void set(Operand operand, int lane, uint64_t value) {
    if (operand.wide)
      std::memcpy(storage(operand) + lane * 8, &value, 8);
    else
      std::memcpy(storage(operand) + lane * 4, &value, 4);
  }
  void fill(Operand operand, uint64_t value, Lanes lanes) {
    const auto fill_with = [&]<class T>(T same) {
      PerLane<T> values;
      values.fill(same);
      write(operand, values, lanes);
    };
    operand.wide ? fill_with(value) : fill_with(static_cast<uint32_t>(value));
  }

  [[nodiscard]] bool is_uniform(Operand operand) const {
    const size_t bytes = operand.wide ? 8 : 4;
    return std::memcmp(data(operand), data(operand) + bytes, bytes * (kWarpSize - 1)) == 0;
  }

  [[nodiscard]] Lanes test(Operand predicate) const {
    return element<Lanes>(predicate, 0) ^ (predicate.negated ? kAllLanes : 0);
  }
  void assign(Operand predicate, Lanes value, Lanes lanes) {
    set(predicate, 0, (test(predicate) & ~lanes) | (value & lanes));
  }

  // One lane, of a predicate too.
  [[nodiscard]] uint64_t value(Operand operand, int lane) const {
    return operand.predicate ? test({operand.slot}) >> lane & 1 : get(operand, lane);
  }
  void set_value(Operand operand, int lane, uint64_t value) {
    if (operand.predicate)
      assign({operand.slot}, (value & 1) != 0 ? kAllLanes : 0, lane_bit(lane));
    else
      set(operand, lane, value);
  }

  std::byte* storage(Operand operand) {
    return reinterpret_cast<std::byte*>(&slots_[operand.slot]);
  }

 private:
  [[nodiscard]] const std::byte* data(Operand operand) const {
    return reinterpret_cast<const std::byte*>((operand.constant ? constants_ : slots_.data()) +
                                              operand.slot);
  }

  template <class T>
  [[nodiscard]] T element(Operand operand, int lane) const {
    T value;
    std::memcpy(&value, data(operand) + lane * sizeof(T), sizeof(T));
    return value;
  }

  std::vector<Slot> slots_;
  const Slot* constants_;
};

}  // namespace ww::sim
