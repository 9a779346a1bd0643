// The host's half of a lowered kernel: what a call must pass, and how the launch follows from it.
#pragma once

#include "compiler/codegen/codegen.h"
#include "runtime/artifact/artifact.h"

namespace ww::compiler {

struct LaunchPlan {
  Entry entry;
  Artifact artifact;  // all but the code
};

LaunchPlan plan_launch(const Kernel& kernel);

}  // namespace ww::compiler
