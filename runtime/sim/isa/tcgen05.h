// What the tcgen05 instructions have in common.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace ww::sim {

// An operand such as [%r1 + 32].
struct TmemOperand : Address {
  explicit TmemOperand(Decoder& d) : Address(d.address(Space::generic)) {
    d.symbols.program.uses_tensor_memory = true;
  }
  [[nodiscard]] TmemAddress at(const Warp& warp, int lane) const {
    return TmemAddress(of(warp, lane));
  }
};

inline void expect_tcgen05_collective(Decoder& d) {
  d.require(Feature::tcgen05);
  d.expect_all({"sync", "aligned"});
  d.converge_warp();
}

inline Cta& peer_of(Warp& warp, Lanes lanes) {
  if (warp.cluster.ctas.size() % 2 != 0)
    warp.fault(Rule::invalid_operand, lanes,
               ".cta_group::2 needs a cluster of an even number of CTAs");
  return warp.cluster.ctas[warp.cta.rank ^ 1];
}

inline Footprint columns_of(int first, int count, Cells lanes) {
  Footprint footprint;
  for (int column = first; column < first + count; ++column) footprint.add_cells(column, lanes);
  return footprint;
}

// Checks an access to some lanes of consecutive columns.
inline void use_columns(Warp& warp, Cta& cta, int first, int count, Cells lanes,
                        const Access& access) {
  cta.tensor_memory().require_allocated(warp, access.who.lanes, first, count);
  if (warp.checking()) touch_tensor_memory(warp, cta, columns_of(first, count, lanes), access);
}

// The CTAs that an instruction of this group acts on, the even one first.
inline std::vector<Cta*> ctas_of_group(Warp& warp, int lane, int group) {
  if (group == 1) return {&warp.cta};
  Cta* peer = &peer_of(warp, lane_bit(lane));
  return warp.cta.rank % 2 == 0 ? std::vector{&warp.cta, peer} : std::vector{peer, &warp.cta};
}

}  // namespace ww::sim
