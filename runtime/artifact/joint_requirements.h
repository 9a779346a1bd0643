// An artifact's requirements as one program, for a caller that checks them at every launch.
//
// A formula is a tree, so each repeats the terms that it has in common with the others. Here every
// distinct term is evaluated once: it becomes a further symbol, defined by one operation.
#pragma once

#include <span>
#include <vector>

#include "runtime/artifact/bind.h"

namespace ww {

class JointRequirements {
 public:
  // The artifact must have passed validate().
  explicit JointRequirements(const Artifact& artifact);

  bool hold(std::span<const Evaluated> symbols, int sm_count) const;

 private:
  std::vector<Formula> terms_;
  std::vector<Formula> requirements_;
};

// The same as the other `bind`, but quicker.
Launch bind(const Artifact& artifact, const JointRequirements& requirements,
            std::span<const Argument> arguments, int sm_count);

}  // namespace ww
