// Whether two regions of memory can share bytes, through whatever views they are reached.
#pragma once

#include "compiler/analysis/analyzer.h"

namespace ww::compiler {

enum class Overlap : uint8_t {
  none,
  same,  // element for element
  possible,
};

struct Aliasing {
  Overlap overlap = Overlap::possible;
  // Set where the regions lie in two parameters, whose overlap only a call can tell. `overlap` is
  // then what holds if it passes one tensor for both.
  Buffer first;
  Buffer second;

  bool is_harmless(bool may_be_same) const {
    return overlap == Overlap::none || (may_be_same && overlap == Overlap::same);
  }
};

Aliasing aliasing_of(const Region& a, const Region& b, const Analyzer& known);

// Whether the kernel itself must order its accesses to the two regions. Where they lie in two
// parameters it need not, since this has the calls in which they clash refused.
bool needs_ordering(const Aliasing& aliasing, bool may_be_same, Kernel& kernel);

// The elements that an access of `type` at `indices` may touch.
Region region_at(const Buffer& buffer, const Exprs& indices, Type type);

}  // namespace ww::compiler
