// What a strong access does besides moving data: it carries clocks from a release to an acquire,
// and it may be the load of a spin loop.
#pragma once

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/machine/warp_access.h"

namespace ww::sim {

// Each is called after the data has moved. An atomic continues a release sequence; a store ends it.
void acquire_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering);
void release_through(Warp& warp, Lanes lanes, const WarpAccess& access, const Ordering& ordering,
                     bool continues);

// A relaxed atomic that counts, and tells each thread how many came before it.
void draw_ticket(Warp& warp, Lanes lanes, const WarpAccess& access);

// The instruction's access, as the checker is to see it.
Access ordered_access(Warp& warp, Lanes lanes, const WarpAccess& access, Touch touch,
                      const Ordering& ordering);

// Puts `lanes` to sleep if they have read the same bytes from the same places as last time.
void pause_if_spinning(Warp& warp, Lanes lanes, const WarpAccess& access, int bytes);

}  // namespace ww::sim
