// The passes that turn tile values into explicit buffers, layouts and tile operations, in order.
// Each is one file, which opens with its contract.
#pragma once

#include "compiler/ir/stmt.h"
#include "compiler/target/target.h"

namespace ww::compiler {

void fuse_tiles(Kernel& kernel, const Target& target);
void order_tiles(Kernel& kernel, const Target& target);
void place_operands(Kernel& kernel, const Target& target);
void lay_out_tiles(Kernel& kernel, const Target& target);
void reduce_across_clusters(Kernel& kernel, const Target& target);
void use_tensor_memory(Kernel& kernel, const Target& target);
void pipeline_loops(Kernel& kernel, const Target& target);
void place_temporaries(Kernel& kernel, const Target& target);

}  // namespace ww::compiler
