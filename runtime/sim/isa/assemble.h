#pragma once

#include "runtime/artifact/artifact.h"
#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Reads and decodes the artifact's kernel. The program refers to the artifact's text, which must
// outlive it. Throws PtxError.
Program assemble(const Artifact& artifact);

}  // namespace ww::sim
