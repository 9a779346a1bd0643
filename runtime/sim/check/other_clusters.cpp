#include "runtime/sim/check/other_clusters.h"

#include <algorithm>

namespace ww::sim {

// The clusters of a branch agree with `cluster` above `bit`, which then tells its halves apart.
struct OtherClusters::Node {
  ClusterId cluster = 0;
  ClusterId bit = 0;  // 0 in a leaf
  std::array<Tree, 2> halves;
  Horizon horizon;

  [[nodiscard]] bool spans(ClusterId other) const { return (cluster ^ other) <= (bit | (bit - 1)); }
  [[nodiscard]] int half_of(ClusterId other) const { return (other & bit) != 0 ? 1 : 0; }
};

const Horizon* OtherClusters::find(ClusterId cluster) const {
  const Node* node = root_.get();
  while (node != nullptr && node->bit != 0) node = node->halves[node->half_of(cluster)].get();
  return node != nullptr && node->cluster == cluster ? &node->horizon : nullptr;
}

void OtherClusters::learn(ClusterId cluster, const Horizon& horizon) {
  root_ = joined(root_, std::make_shared<Node>(Node{.cluster = cluster, .horizon = horizon}));
}

// Gives one of the two wherever that will do, and always the same one of two equals, so that trees
// which know the same come to share it.
OtherClusters::Tree OtherClusters::joined(const Tree& a, const Tree& b) {
  if (!a || a == b) return b;
  if (a->bit < b->bit || (a->bit == b->bit && b < a)) return joined(b, a);

  Node node{a->cluster, a->bit, a->halves};
  if (a->bit == 0 && a->cluster == b->cluster) {
    if (a->horizon.includes(b->horizon)) return a;
    if (b->horizon.includes(a->horizon)) return b;
    node.horizon = a->horizon;
    node.horizon.join(b->horizon);
  } else if (a->bit == 0 || !a->spans(b->cluster)) {
    node.bit = std::bit_floor(a->cluster ^ b->cluster);
    node.halves[node.half_of(a->cluster)] = a;
    node.halves[node.half_of(b->cluster)] = b;
  } else {
    for (int half = 0; half < 2; ++half)
      if (a->bit == b->bit || half == a->half_of(b->cluster))
        node.halves[half] = joined(a->halves[half], a->bit == b->bit ? b->halves[half] : b);
    if (node.halves == a->halves) return a;
    if (node.halves == b->halves) return b;
  }
  return std::make_shared<Node>(std::move(node));
}

}  // namespace ww::sim
