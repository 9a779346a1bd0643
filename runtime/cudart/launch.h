#pragma once

#include "runtime/cudart/context.h"

namespace ww::cudart {

// Refuses what CUDA would. The arguments are copied, so they need not outlive this call.
Step launch_step(Context& context, const void* stub, const LaunchConfig& config, void** arguments);

// How many clusters of a launch the device holds at once. A lone CTA counts as one.
int resident_clusters(Context& context, const void* stub, const LaunchConfig& config);

// Calls a function of the host's in a stream's order.
Step host_step(std::function<void()> function);

}  // namespace ww::cudart
