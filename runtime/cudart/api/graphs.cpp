// Graphs of launches, copies, fills and host functions, captured or built node by node.
#include <algorithm>

#include "runtime/cudart/copies.h"
#include "runtime/cudart/launch.h"

namespace ww::cudart {
namespace {

struct KernelNode {
  const void* stub;
  Dim3 grid, block;
  uint32_t shared_bytes;
  void** arguments;
};

struct FillNode {
  void* destination;
  size_t pitch;
  int value;
  uint32_t value_bytes;
  size_t width, height;
};

struct HostNode {
  void (*function)(void*);
  void* data;
};

const std::vector<Handle>& handles_of(Graph& graph) {
  while (graph.node_handles.size() < graph.nodes.size()) graph.node_handles.push_back(new_handle());
  return graph.node_handles;
}

size_t index_of(const std::vector<Handle>& handles, Handle node) {
  const auto found = std::ranges::find(handles, node);
  if (found == handles.end()) throw Refusal{Status::invalid_value, "a node is not of this graph"};
  return found - handles.begin();
}

Status add_node(const char* name, Handle* node, Handle handle, std::span<const Handle> after,
                const std::function<Step(Context&)>& make_step) {
  return serve(name, [&](Context& c) {
    Graph& graph = *c.graphs[handle];
    std::set<size_t> dependencies;
    for (const Handle each : after) dependencies.insert(index_of(handles_of(graph), each));
    graph.add(make_step(c), dependencies);
    required(node) = handles_of(graph).back();
  });
}

Step step_of(Context& c, const KernelNode& node) {
  return launch_step(c, node.stub, {node.grid, node.block, node.shared_bytes}, node.arguments);
}

// A stream that joined a capture must have been waited for by the one that began it.
bool is_joined(const Graph& graph) {
  std::set<size_t> reached = graph.capturing.front()->capture.frontier;
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    if (!reached.contains(node)) return false;
    reached.insert(graph.nodes[node].dependencies.begin(), graph.nodes[node].dependencies.end());
  }
  return true;
}

Status instantiate(const char* name, Handle* instance, Handle graph) {
  return serve(name, [&](Context& c) {
    handles_of(*c.graphs[graph]);  // by which the instance's nodes are known too
    required(instance) =
        c.graph_instances.add(std::make_shared<GraphInstance>(GraphInstance{*c.graphs[graph]}));
  });
}

void run(Context& c, GraphInstance& instance, Stream& stream) {
  stream.wait_for(instance.last_end);
  const Clock start = c.streams.reach(stream);
  std::vector<Stream*>& own = instance.streams;
  for (size_t i = 0; i < instance.graph.nodes.size() && c.fault == Status::success; ++i) {
    const auto& [step, dependencies] = instance.graph.nodes[i];
    if (i == own.size()) own.push_back(&c.streams.create(message("node {} of a graph", i), false));
    own[i]->wait_for(start);
    for (const size_t earlier : dependencies) own[i]->wait_for(own[earlier]->clock);
    // A programmatic launch that was captured may overlap the one kernel before it.
    own[i]->early_clock =
        dependencies.size() == 1 ? own[*dependencies.begin()]->early_clock : std::nullopt;
    step(c, *own[i]);
    instance.last_end.join(own[i]->clock);
  }
  stream.wait_for(instance.last_end);
}

}  // namespace

WW_EXPORT Status cudaStreamBeginCapture(Handle handle, unsigned) {
  return serve(__func__, [&](Context& c) {
    Stream& stream = c.stream(handle);
    if (&stream == &c.streams.legacy())
      throw Refusal{Status::capture_unsupported, "the default stream cannot be captured"};
    if (stream.capture.graph) throw Refusal{Status::illegal_state, "it is being captured already"};
    stream.capture.graph = std::make_shared<Graph>(Graph{.capturing = {&stream}});
  });
}

WW_EXPORT Status cudaStreamEndCapture(Handle handle, Handle* result) {
  return serve(__func__, [&](Context& c) {
    const Stream& stream = c.stream(handle);
    const std::shared_ptr<Graph> graph = stream.capture.graph;
    if (!graph || graph->capturing.front() != &stream)
      throw Refusal{Status::illegal_state, "this stream began no capture"};
    const bool is_whole = is_joined(*graph);
    for (Stream* each : std::exchange(graph->capturing, {})) each->capture = {};
    if (!is_whole)
      throw Refusal{Status::capture_unjoined, "another stream's work was never waited for"};
    required(result) = c.graphs.add(graph);
  });
}

WW_EXPORT Status cudaStreamIsCapturing(Handle stream, int* status) {
  return serve(__func__,
               [&](Context& c) { required(status) = c.stream(stream).capture.graph ? 1 : 0; });
}

WW_EXPORT Status cudaGraphCreate(Handle* graph, unsigned) {
  return serve(__func__,
               [&](Context& c) { required(graph) = c.graphs.add(std::make_shared<Graph>()); });
}
WW_EXPORT Status cudaGraphClone(Handle* clone, Handle graph) {
  return serve(__func__, [&](Context& c) {
    required(clone) = c.graphs.add(std::make_shared<Graph>(Graph{c.graphs[graph]->nodes}));
  });
}
WW_EXPORT Status cudaGraphDestroy(Handle graph) {
  return serve(__func__, [&](Context& c) { c.graphs.remove(graph); });
}

WW_EXPORT Status cudaGraphGetNodes(Handle graph, Handle* nodes, size_t* count) {
  return serve(__func__, [&](Context& c) {
    const std::vector<Handle>& all = handles_of(*c.graphs[graph]);
    required(count) = nodes != nullptr ? std::min(required(count), all.size()) : all.size();
    if (nodes != nullptr) std::copy_n(all.begin(), *count, nodes);
  });
}

WW_EXPORT Status cudaGraphAddKernelNode(Handle* node, Handle graph, const Handle* after,
                                        size_t count, const KernelNode* kernel) {
  return add_node(__func__, node, graph, {after, count},
                  [&](Context& c) { return step_of(c, required(kernel)); });
}
WW_EXPORT Status cudaGraphAddMemcpyNode(Handle* node, Handle graph, const Handle* after,
                                        size_t count, const Copy3D* copy) {
  return add_node(__func__, node, graph, {after, count},
                  [&](Context& c) { return copy_step(c, Copy::of(required(copy))); });
}
WW_EXPORT Status cudaGraphAddMemcpyNode1D(Handle* node, Handle graph, const Handle* after,
                                          size_t count, void* to, const void* from, size_t bytes,
                                          Direction direction) {
  return add_node(__func__, node, graph, {after, count}, [&](Context& c) {
    return copy_step(c, Copy::plain(to, from, bytes, direction));
  });
}
WW_EXPORT Status cudaGraphAddMemsetNode(Handle* node, Handle graph, const Handle* after,
                                        size_t count, const FillNode* fill) {
  return add_node(__func__, node, graph, {after, count}, [&](Context& c) {
    const auto& [to, pitch, value, value_bytes, width, height] = required(fill);
    if (value_bytes != 1 && value_bytes != 2 && value_bytes != 4)
      throw Refusal{Status::invalid_value, "an element must have 1, 2 or 4 bytes"};
    return fill_step(c, {{to, pitch}, {width * value_bytes, height, 1}, value, value_bytes});
  });
}
WW_EXPORT Status cudaGraphAddHostNode(Handle* node, Handle graph, const Handle* after, size_t count,
                                      const HostNode* host) {
  return add_node(__func__, node, graph, {after, count}, [&](Context&) {
    return host_step([call = required(host)] { call.function(call.data); });
  });
}
WW_EXPORT Status cudaGraphAddEmptyNode(Handle* node, Handle graph, const Handle* after,
                                       size_t count) {
  return add_node(__func__, node, graph, {after, count},
                  [](Context&) { return [](Context&, Stream&) {}; });
}

WW_EXPORT Status cudaGraphInstantiate(Handle* instance, Handle graph, uint64_t) {
  return instantiate(__func__, instance, graph);
}
WW_EXPORT Status cudaGraphInstantiateWithFlags(Handle* instance, Handle graph, uint64_t) {
  return instantiate(__func__, instance, graph);
}
WW_EXPORT Status cudaGraphUpload(Handle instance, Handle) {
  return serve(__func__, [&](Context& c) { c.graph_instances[instance]; });
}
WW_EXPORT Status cudaGraphExecDestroy(Handle instance) {
  return serve(__func__, [&](Context& c) { c.graph_instances.remove(instance); });
}

WW_EXPORT Status cudaGraphExecKernelNodeSetParams(Handle instance, Handle node,
                                                  const KernelNode* kernel) {
  return serve(__func__, [&](Context& c) {
    Graph& graph = c.graph_instances[instance]->graph;
    graph.nodes[index_of(graph.node_handles, node)].step = step_of(c, required(kernel));
  });
}

WW_EXPORT Status cudaGraphLaunch(Handle handle, Handle stream) {
  return serve(__func__, [&](Context& c) {
    c.submit(c.stream(stream), [instance = c.graph_instances[handle]](Context& c, Stream& stream) {
      run(c, *instance, stream);
    });
  });
}

}  // namespace ww::cudart
