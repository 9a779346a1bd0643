#pragma once

#include <algorithm>

#include "compiler/ir/stmt.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// The most registers that each thread can enter the kernel with.
inline int entry_registers(const Kernel& kernel, const Target& target) {
  const int share =
      target.registers_per_sm / std::max(kernel.min_ctas_per_sm, 1) / kernel.threads();
  return std::min(share, kernel.max_registers != 0 ? kernel.max_registers : 255) / 8 * 8;
}

}  // namespace ww::compiler
