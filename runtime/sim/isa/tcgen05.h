// What the tcgen05 instructions have in common.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace ww::sim {

// How the chips that have tcgen05 differ.
struct Chip {
  int mma_depth_bytes = 32;  // the most that an MMA reads of each row
  int tensor_memory_columns = TensorMemory::kColumns;
  bool reduces_loads = false;

  explicit Chip(const Decoder& d) {
    const auto is = [&](std::string_view name) {
      return d.symbols.module.target.starts_with(name);
    };
    reduces_loads = !is("sm_100");
    if (is("sm_103")) mma_depth_bytes = 48;
    if (is("sm_107")) {
      mma_depth_bytes = 64;
      tensor_memory_columns = 576;
    }
  }
};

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

// Checks an access to some lanes of consecutive columns, and returns whether any was unwritten.
inline bool use_columns(Warp& warp, Cta& cta, int first, int count, Cells lanes,
                        const Access& access) {
  cta.tensor_memory().require_allocated(warp, access.who.lanes, first, count);
  return warp.checking() && touch_tensor_memory(warp, cta, columns_of(first, count, lanes), access);
}

// The CTAs that an instruction of this group acts on, the even one first.
inline std::vector<Cta*> ctas_of_group(Warp& warp, int lane, int group) {
  if (group == 1) return {&warp.cta};
  Cta* peer = &peer_of(warp, lane_bit(lane));
  return warp.cta.rank % 2 == 0 ? std::vector{&warp.cta, peer} : std::vector{peer, &warp.cta};
}

}  // namespace ww::sim
