// Registering kernels, asking about them and launching them. The names that start with two
// underscores are those that nvcc's generated code calls.
#include "runtime/cudart/launch.h"

namespace ww::cudart {
namespace {

// What stands between <<< and >>>, and where. A launch's arguments may hold further launches.
struct Chevrons {
  LaunchConfig config;
  Call call;
};
thread_local std::vector<Chevrons> pushed;
thread_local std::optional<Call> popped;

Status launch(const char* name, const void* stub, const LaunchConfig* config, void** arguments) {
  const std::optional<Call> chevrons = std::exchange(popped, std::nullopt);
  return serve(name, [&](Context& c) {
    if (chevrons) c.call = *chevrons;
    c.submit(c.stream(required(config).stream), launch_step(c, stub, *config, arguments));
  });
}

Status find_occupancy(const char* name, int* ctas, const void* stub, int threads, size_t bytes) {
  return serve(name, [&](Context& c) {
    required(ctas) = c.registry.kernel(stub).ctas_per_sm(c.device, threads, bytes);
  });
}

void set_attribute(Kernel& kernel, const Device& device, FunctionAttribute attribute, int value) {
  using enum FunctionAttribute;
  const auto set_cluster = [&](int axis) {
    if (!kernel.cluster) kernel.cluster = Dim3{1, 1, 1};
    (*kernel.cluster)[axis] = value;
  };
  switch (attribute) {
    case max_dynamic_shared_bytes:
      if (const int most =
              device.target.shared_bytes - static_cast<int>(kernel.attributes(device).shared_bytes);
          value < 0 || value > most)
        throw Refusal{Status::invalid_value,
                      message("{} can have {} bytes of dynamic shared memory on sm_{}, not {}",
                              kernel.name, most, device.capability, value)};
      kernel.max_dynamic_shared_bytes = value;
      return;
    case cluster_width: return set_cluster(0);
    case cluster_height: return set_cluster(1);
    case cluster_depth: return set_cluster(2);
    case non_portable_cluster: kernel.allows_large_clusters = value != 0; return;
    case carveout:
    case cluster_policy: return;
  }
  throw Refusal{Status::invalid_value, "that attribute cannot be set"};
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these names are nvcc's.
WW_EXPORT const Binary* __cudaRegisterFatBinary(const void* wrapper) {
  const Binary* binary = nullptr;
  serve(__func__, [&](Context& c) { binary = &c.registry.add_binary(wrapper, c.memory); });
  return binary;
}
WW_EXPORT void __cudaRegisterFatBinaryEnd(const Binary*) {}
WW_EXPORT void __cudaUnregisterFatBinary(const Binary*) {}
WW_EXPORT char __cudaInitModule(const Binary*) { return 1; }

WW_EXPORT void __cudaRegisterFunction(const Binary* binary, const void* stub, const char*,
                                      const char* symbol) {
  serve(__func__, [&](Context& c) { c.registry.add_kernel(*binary, stub, symbol); });
}
WW_EXPORT void __cudaRegisterVar(const Binary* binary, const void* shadow, const char*,
                                 const char* symbol) {
  serve(__func__, [&](Context& c) { c.registry.add_variable(*binary, shadow, symbol); });
}
WW_EXPORT void __cudaRegisterManagedVar(const Binary* binary, void** pointer, const char*,
                                        const char* symbol) {
  serve(__func__, [&](Context& c) {
    const auto* shadow = static_cast<const void*>(pointer);
    c.registry.add_variable(*binary, shadow, symbol);
    *pointer = c.registry.variable(shadow).data();
    c.registry.add_variable(*binary, *pointer, symbol);  // which is what its name then means
  });
}

WW_EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                               Handle stream) {
  pushed.push_back({{grid, block, shared_bytes, stream}, Call::here("the launch")});
  return 0;
}

WW_EXPORT Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                                            Handle* stream) {
  if (pushed.empty())
    return serve("the launch", [](Context&) {
      throw Refusal{Status::missing_configuration, "a kernel is called with no <<<...>>>"};
    });
  const LaunchConfig& config = pushed.back().config;
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(config.grid, config.block, config.shared_bytes, config.stream);
  popped = std::move(pushed.back().call);
  pushed.pop_back();
  return Status::success;
}

// A cudaKernel_t is the kernel's stub here.
WW_EXPORT Status __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return Status::success;
}

WW_EXPORT Status __cudaLaunchKernel(const void* stub, Dim3 grid, Dim3 block, void** arguments,
                                    size_t shared_bytes, Handle stream) {
  const LaunchConfig config{grid, block, shared_bytes, stream};
  return launch(__func__, stub, &config, arguments);
}
// NOLINTEND(bugprone-reserved-identifier)

WW_EXPORT Status cudaGetKernel(const void** kernel, const void* stub) {
  return serve(__func__, [&](Context&) { required(kernel) = stub; });
}

WW_EXPORT Status cudaLaunchKernel(const void* stub, Dim3 grid, Dim3 block, void** arguments,
                                  size_t shared_bytes, Handle stream) {
  const LaunchConfig config{grid, block, shared_bytes, stream};
  return launch(__func__, stub, &config, arguments);
}

WW_EXPORT Status cudaLaunchCooperativeKernel(const void* stub, Dim3 grid, Dim3 block,
                                             void** arguments, size_t shared_bytes, Handle stream) {
  const LaunchAttribute cooperative{LaunchAttribute::Id::cooperative, {1}};
  const LaunchConfig config{grid, block, shared_bytes, stream, &cooperative, 1};
  return launch(__func__, stub, &config, arguments);
}

WW_EXPORT Status cudaLaunchKernelExC(const LaunchConfig* config, const void* stub,
                                     void** arguments) {
  return launch(__func__, stub, config, arguments);
}

WW_EXPORT Status cudaFuncGetAttributes(FunctionAttributes* attributes, const void* stub) {
  return serve(__func__, [&](Context& c) {
    required(attributes) = c.registry.kernel(stub).attributes(c.device);
  });
}
WW_EXPORT Status cudaFuncSetAttribute(const void* stub, FunctionAttribute attribute, int value) {
  return serve(__func__, [&](Context& c) {
    set_attribute(c.registry.kernel(stub), c.device, attribute, value);
  });
}
WW_EXPORT Status cudaFuncGetName(const char** name, const void* stub) {
  return serve(__func__,
               [&](Context& c) { required(name) = c.registry.kernel(stub).symbol.c_str(); });
}
// No cache is simulated.
WW_EXPORT Status cudaFuncSetCacheConfig(const void* stub, unsigned) {
  return serve(__func__, [&](Context& c) { c.registry.kernel(stub); });
}
WW_EXPORT Status cudaFuncSetSharedMemConfig(const void* stub, unsigned) {
  return serve(__func__, [&](Context& c) { c.registry.kernel(stub); });
}

WW_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* ctas, const void* stub,
                                                               int threads, size_t bytes) {
  return find_occupancy(__func__, ctas, stub, threads, bytes);
}
WW_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* ctas, const void* stub,
                                                                        int threads, size_t bytes,
                                                                        unsigned) {
  return find_occupancy(__func__, ctas, stub, threads, bytes);
}
WW_EXPORT Status cudaOccupancyMaxActiveClusters(int* clusters, const void* stub,
                                                const LaunchConfig* config) {
  return serve(__func__, [&](Context& c) {
    required(clusters) = resident_clusters(c, stub, required(config));
  });
}
WW_EXPORT Status cudaOccupancyMaxPotentialClusterSize(int* ctas, const void* stub,
                                                      const LaunchConfig*) {
  return serve(__func__, [&](Context& c) {
    const int most = c.device.target.cluster_ctas;
    required(ctas) = c.registry.kernel(stub).allows_large_clusters
                         ? most
                         : std::min(most, Device::kPortableCluster);
  });
}

}  // namespace ww::cudart
