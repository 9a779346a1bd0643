#include "runtime/sim/isa/reduction.h"

#include <cmath>
#include <cstring>

namespace ww::sim {
namespace {

using enum Reduction::Operation;

uint64_t combine_floats(const Reduction& reduction, uint64_t old, uint64_t operand) {
  const Type& type = reduction.type;
  const auto combine = [&](auto a, auto b) {
    if (reduction.operation == add) return a + b;
    if (a == b) return std::signbit(a) == (reduction.operation == min) ? a : b;
    return reduction.operation == min ? std::fmin(a, b) : std::fmax(a, b);
  };
  if (type.name == "f64")
    return std::bit_cast<uint64_t>(
        combine(std::bit_cast<double>(old), std::bit_cast<double>(operand)));
  const auto a = static_cast<uint32_t>(old);
  const auto b = static_cast<uint32_t>(operand);
  if (type.element_bits() == 16)
    return encode(type.format, combine(decode(type.format, a), decode(type.format, b)));
  const auto flush = [&](float x) { return reduction.flushes ? flush_subnormal(x) : x; };
  return std::bit_cast<uint32_t>(
      canonical(flush(combine(flush(std::bit_cast<float>(a)), flush(std::bit_cast<float>(b))))));
}

uint64_t combine_integers(const Reduction& reduction, uint64_t old, uint64_t operand) {
  const Type& type = reduction.type;
  const bool less = type.is_signed() ? sign_extend(old, type.bits) < sign_extend(operand, type.bits)
                                     : old < operand;
  switch (reduction.operation) {
    case add: return old + operand;
    case min: return less ? old : operand;
    case max: return less ? operand : old;
    case inc: return old >= operand ? 0 : old + 1;
    case dec: return old == 0 || old > operand ? operand : old - 1;
    case bit_and: return old & operand;
    case bit_or: return old | operand;
    case bit_xor: return old ^ operand;
    case exchange: break;
  }
  return operand;
}

}  // namespace

Reduction::Operation Reduction::expect_operation(Decoder& d) {
  return static_cast<Operation>(
      d.expect_one_of({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch"}));
}

bool Reduction::is_modelled() const {
  if (operation == exchange) return true;
  if (type.is_float()) return operation <= max && type.element_bits() >= 16;
  return type.elements == 1 && (type.bits == 32 || type.bits == 64);
}

void Reduction::apply(std::byte* memory, const std::byte* operand, size_t bytes) const {
  if (operation == exchange) {
    std::memmove(memory, operand, bytes);
    return;
  }
  const size_t size = type.element_bits() / 8;
  for (size_t at = 0; at < bytes; at += size) {
    uint64_t old = 0;
    uint64_t other = 0;
    std::memcpy(&old, memory + at, size);
    std::memcpy(&other, operand + at, size);
    const uint64_t value =
        type.is_float() ? combine_floats(*this, old, other) : combine_integers(*this, old, other);
    std::memcpy(memory + at, &value, size);
  }
}

}  // namespace ww::sim
