#pragma once

#include "runtime/artifact/artifact.h"
#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Decodes the artifact's kernel, and the functions that it can call. The program refers to the
// module and to the artifact's names, which must outlive it. Throws PtxError.
Program assemble(Module& loaded, const Artifact& artifact);

}  // namespace ww::sim
