#pragma once

#include <cstdint>
#include <memory>

#include "runtime/sim/check/horizon.h"

namespace ww::sim {

using ClusterId = uint32_t;

// A horizon for each cluster that anything is known of.
//
// A chain of atomics teaches each of its threads about every cluster before it. So this is an
// immutable Patricia tree: copies share their nodes, and a join visits only where the two differ.
class OtherClusters {
 public:
  // Null if nothing is known of that cluster.
  [[nodiscard]] const Horizon* find(ClusterId cluster) const;

  void learn(ClusterId cluster, const Horizon& horizon);
  void join(const OtherClusters& other) {
    if (other.root_) root_ = joined(root_, other.root_);
  }

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;

  static Tree joined(const Tree& a, const Tree& b);

  Tree root_;
};

}  // namespace ww::sim
