#pragma once

#include <functional>
#include <set>
#include <vector>

#include "runtime/cudart/abi.h"
#include "runtime/cudart/streams.h"

namespace ww::cudart {

class Context;

// An operation whose arguments have been checked. It runs at once, or whenever its graph does.
using Step = std::function<void(Context&, Stream&)>;

struct Graph {
  struct Node {
    Step step;
    std::set<size_t> dependencies;  // all of them earlier nodes
  };

  std::vector<Node> nodes;
  std::vector<Handle> node_handles;  // as many as have been asked for
  std::vector<Stream*> capturing;    // the first began the capture

  size_t add(Step step, std::set<size_t> dependencies) {
    nodes.push_back({std::move(step), std::move(dependencies)});
    return nodes.size() - 1;
  }
};

// Each node has a stream of its own, so that only the graph's edges order them.
struct GraphInstance {
  Graph graph;
  std::vector<Stream*> streams;
  Clock last_end;
};

}  // namespace ww::cudart
