#pragma once

#include <cstddef>

#include "runtime/sim/isa/decoder.h"

namespace ww::sim {

// How an atomic or a bulk reduction combines memory with its operand.
struct Reduction {
  enum class Operation : uint8_t { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exchange };

  Operation operation = Operation::exchange;
  Type type;
  bool flushes = false;  // subnormal f32

  static Operation expect_operation(Decoder& d);
  [[nodiscard]] bool is_modelled() const;

  // `bytes` is a multiple of the type's size.
  void apply(std::byte* memory, const std::byte* operand, size_t bytes) const;
};

}  // namespace ww::sim
