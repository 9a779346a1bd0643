// Turns a function of one lane's values into an instruction:
//
//   return lanewise(d, [](uint32_t a, uint32_t b) { return a + b; });
//
// The function's signature gives the types of the operands, with bool for a predicate. It runs on
// all 32 lanes, active or not, so that the loop vectorises; no input may make it misbehave.
#pragma once

#include <type_traits>

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/numeric/host_vectors.h"

namespace ww::sim {

template <class T>
constexpr Type operand_type() {
  if constexpr (std::is_same_v<T, bool>) return kPred;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat : kDouble;
  return sizeof(T) == 2 ? kB16 : sizeof(T) == 4 ? kB32 : kB64;
}

namespace detail {

template <class Method>
struct Signature;

template <class F, class R, class... A>
struct Signature<R (F::*)(A...) const> {
  using Sources = std::array<Operand, sizeof...(A)>;

  static Action bind(Operand result, const Sources& sources, F function) {
    return bind(result, sources, function, std::index_sequence_for<A...>{});
  }

  template <size_t... I>
  static Action bind(Operand result, const Sources& sources, F function,
                     std::index_sequence<I...> /*indices*/) {
    return vectorized([=](Warp& warp, Lanes lanes) {
      const auto apply = [&](const PerLane<A>&... inputs) __attribute__((always_inline)) {
        PerLane<R> outputs;
        for (int lane = 0; lane < kWarpSize; ++lane) outputs[lane] = function(inputs[lane]...);
        warp.registers.write(result, outputs, lanes);
      };
      apply(warp.registers.read<A>(sources[I])...);
    });
  }

  static Action decode(Decoder& d, F function) {
    const Operand result = d.result(operand_type<R>());
    return bind(result, {d.source(operand_type<A>())...}, function);
  }
};

template <class F>
using SignatureOf = Signature<decltype(&F::operator())>;

}  // namespace detail

template <class F>
Action lanewise(Decoder& d, F function, Flow flow = Flow::arithmetic) {
  d.set_flow(flow);
  return detail::SignatureOf<F>::decode(d, function);
}

// The same, for operands that have been decoded already.
template <class F>
Action lanewise_on(Operand result, const typename detail::SignatureOf<F>::Sources& sources,
                   F function) {
  return detail::SignatureOf<F>::bind(result, sources, function);
}

// Calls `make(T{})` with the unsigned C++ type as wide as `type`.
template <class Make>
Action with_width(Decoder& d, const Type& type, Make make) {
  if (type.bits == 16) return make(uint16_t{});
  if (type.bits == 32) return make(uint32_t{});
  if (type.bits == 64) return make(uint64_t{});
  d.fail_unmodelled(type);
}

// The same, with a signed C++ type if `type` is signed.
template <class Make>
Action with_integer(Decoder& d, const Type& type, Make make) {
  if (!type.is_integer() || type.elements != 1) d.fail_unmodelled(type);
  return with_width(d, type, [&]<class U>(U zero) {
    return type.is_signed() ? make(std::make_signed_t<U>{}) : make(zero);
  });
}

}  // namespace ww::sim
