// The table of targets, with its refusals as CompileErrors.
#pragma once

#include "compiler/ir/diagnostic.h"
#include "runtime/artifact/target.h"

namespace ww::compiler {

using ww::Target;

inline const Target& target_named(std::string_view name) {
  if (const Target* target = Target::find(name)) return *target;
  throw error("there is no target '{}'", name)
      .with_fix("choose {}", targets_with(Feature::portable));
}

// Says that `what` needs `feature`, and where to find it.
inline void require(const Target& target, Feature feature, std::string_view what) {
  if (target.has(feature)) return;
  throw error("{} is not available on {}", what, target.name)
      .with_fix("compile for {}", targets_with(feature));
}

}  // namespace ww::compiler
