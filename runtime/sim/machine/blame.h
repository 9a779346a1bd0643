// From a symptom to its likeliest cause. One mistake stalls many warps, or shows only lines later.
#pragma once

#include "runtime/sim/check/report.h"

namespace ww::sim {

class Cluster;

// Lists every wait of a cluster that cannot go on, the likeliest culprit first.
Report explain_deadlock(const Cluster& cluster);

// Rewords a report that a known earlier mistake would explain.
void blame_earlier_mistake(const Cluster& cluster, Report& report);

}  // namespace ww::sim
