// Where the author's buffers lie, for the simulator's reports and pictures.
#pragma once

#include "compiler/passes/passes.h"
#include "runtime/artifact/artifact.h"

namespace ww::compiler {

// An Observer's body. Each memory's buffers are noted as soon as they have their places, while they
// still have their shapes.
void note_buffers(const Pass& pass, const Kernel& kernel, SourceNames& names);

}  // namespace ww::compiler
