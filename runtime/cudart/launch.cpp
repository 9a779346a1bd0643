#include "runtime/cudart/launch.h"

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "runtime/cudart/races.h"

namespace ww::cudart {
namespace {

constexpr Dim3 kLargestGrid{INT32_MAX, 65'535, 65'535};
constexpr Dim3 kLargestBlock{kMaxThreads, kMaxThreads, 64};

constexpr uint64_t volume(const Dim3& box) { return uint64_t{box[0]} * box[1] * box[2]; }
std::string text_of(const Dim3& box) { return message("{} x {} x {}", box[0], box[1], box[2]); }

std::array<int, 3> as_ints(const Dim3& box) {
  return {static_cast<int>(box[0]), static_cast<int>(box[1]), static_cast<int>(box[2])};
}

struct Attributes {
  std::optional<Dim3> cluster;
  bool is_cooperative = false;
  bool starts_early = false;
};

// Those that are left out only steer the hardware.
Attributes attributes_of(const LaunchConfig& config) {
  using enum LaunchAttribute::Id;
  Attributes found;
  for (const auto& [id, value] : std::span(config.attributes, config.attribute_count)) {
    if (id == cluster) found.cluster = Dim3{value[0], value[1], value[2]};
    if (id == cooperative) found.is_cooperative = value[0] != 0;
    if (id == programmatic_serialization) found.starts_early = value[0] != 0;
    if (id == programmatic_event)
      throw Lacking("cudaLaunchAttributeProgrammaticEvent is not simulated");
    if (id == completion_event)
      throw Lacking("cudaLaunchAttributeLaunchCompletionEvent is not simulated");
  }
  return found;
}

void check_box(const Kernel& kernel, std::string_view name, const Dim3& box, const Dim3& largest) {
  for (int axis = 0; axis < 3; ++axis)
    if (box[axis] < 1 || box[axis] > largest[axis])
      throw Refusal{Status::invalid_configuration,
                    message("{} has a {} of {}, whose {} must be from 1 to {}", kernel.name, name,
                            text_of(box), "xyz"[axis], largest[axis])};
}

void check_resources(const Kernel& kernel, const FunctionAttributes& limits,
                     const LaunchConfig& config, const Device& device) {
  const uint64_t threads = volume(config.block);
  if (threads > kMaxThreads)
    throw Refusal{Status::invalid_configuration,
                  message("{} has a block of {} threads, and the most is {}", kernel.name, threads,
                          kMaxThreads)};
  if (static_cast<int>(threads) > device.max_threads(limits.registers))
    throw Refusal{Status::out_of_resources,
                  message("{} has {} registers a thread, too many for {} threads", kernel.name,
                          limits.registers, threads),
                  "give the kernel __launch_bounds__, or use a smaller block"};
  if (static_cast<int>(threads) > limits.max_threads)
    throw Refusal{Status::invalid_value,
                  message("{} has a block of {} threads, but its __launch_bounds__ are {}",
                          kernel.name, threads, limits.max_threads)};
  if (config.shared_bytes > static_cast<size_t>(limits.max_dynamic_shared_bytes))
    throw Refusal{Status::invalid_value,
                  message("{} asks for {} bytes of dynamic shared memory, and may have {}",
                          kernel.name, config.shared_bytes, limits.max_dynamic_shared_bytes),
                  "raise cudaFuncAttributeMaxDynamicSharedMemorySize with cudaFuncSetAttribute"};
}

Dim3 cluster_of(const Kernel& kernel, const LaunchConfig& config, const Device& device) {
  const FunctionAttributes own = kernel.attributes(device);
  const Dim3 declared = own.needs_cluster != 0 ? own.required_cluster : Dim3{1, 1, 1};
  const Dim3 cluster = attributes_of(config).cluster.value_or(declared);
  const auto refuse = [&](std::string_view fault, std::string fix = "") {
    throw Refusal{Status::invalid_cluster,
                  message("{} has a cluster of {}, {}", kernel.name, text_of(cluster), fault),
                  std::move(fix)};
  };
  if (own.needs_cluster != 0 && cluster != declared)
    refuse(message("but declares one of {}", text_of(declared)));
  if (volume(cluster) < 1 || volume(cluster) > static_cast<uint64_t>(device.target.cluster_ctas))
    refuse(message("but sm_{} allows 1 to {} CTAs", device.capability, device.target.cluster_ctas));
  if (volume(cluster) > Device::kPortableCluster && !kernel.allows_large_clusters)
    refuse("which is not portable", "set cudaFuncAttributeNonPortableClusterSizeAllowed");
  for (int axis = 0; axis < 3; ++axis)
    if (config.grid[axis] % cluster[axis] != 0)
      refuse(message("which does not divide its grid of {}", text_of(config.grid)));
  return cluster;
}

std::vector<std::vector<std::byte>> copies_of(const Kernel& kernel, void** arguments) {
  std::vector<std::vector<std::byte>> copies;
  for (const sim::ptx::Variable& parameter : kernel.syntax().parameters) {
    const auto* first = &required(static_cast<std::byte*>((&required(arguments))[copies.size()]));
    copies.emplace_back(first, first + parameter.bytes);
  }
  return copies;
}

// What has been freed is there with no bytes, so that a report can name it.
std::vector<Buffer> buffers_for(const Kernel& kernel, const Memory& memory) {
  std::vector<Buffer> buffers;
  for (const auto& [address, allocation] : memory.live())
    if (!kernel.binary.variables.contains(address))
      buffers.push_back({allocation.name, address, allocation.bytes.size()});
  for (const Allocation& freed : memory.lately_freed())
    buffers.push_back({freed.name + " (freed)", freed.address(), 0});
  return buffers;
}

Finding finding_of(const sim::Finding& found, const Operation& launch, const Stream& stream) {
  Finding finding{info_of(found.rule), found.message, {}, found.notes, found.fix};
  for (const sim::Place& place : found.places)
    finding.parties.push_back({place, launch.kernel->ptx_at(place.line.ptx_line)});
  finding.parties.push_back(launcher_of(launch, stream));
  return finding;
}

// After a fault a GPU fails every later call. After a deadlock it answers none.
void fail_as_a_gpu_would(Context& context, const sim::Finding& last) {
  if (info_of(last.rule).kind == "deadlock") context.reporter.end_program();
  context.fault = last.rule == sim::Rule::out_of_bounds   ? Status::illegal_address
                  : last.rule == sim::Rule::misaligned    ? Status::misaligned_address
                  : last.message.starts_with("assertion") ? Status::assertion
                                                          : Status::launch_failure;
}

Repeats::Outcome simulate(Context& context, const Kernel& kernel, sim::RawLaunch launch) {
  const Memory::Opening opening(context.memory);
  const auto run = [&] {
    launch.buffers = buffers_for(kernel, context.memory);
    return std::make_shared<const sim::Result>(
        kernel.simulator().run(launch, context.settings.options));
  };
  if (context.registry.uses_device_heap()) return run();
  return context.repeats.run(kernel, launch, context.memory, run);
}

}  // namespace

int resident_clusters(Context& context, const void* stub, const LaunchConfig& config) {
  const Kernel& kernel = context.registry.kernel(stub);
  const Device& device = context.device;
  const int ctas =
      kernel.ctas_per_sm(device, static_cast<int>(volume(config.block)), config.shared_bytes);
  return ctas * device.sm_count / static_cast<int>(volume(cluster_of(kernel, config, device)));
}

Step launch_step(Context& context, const void* stub, const LaunchConfig& config, void** arguments) {
  const Kernel& kernel = context.registry.kernel(stub);
  check_box(kernel, "grid", config.grid, kLargestGrid);
  check_box(kernel, "block", config.block, kLargestBlock);
  check_resources(kernel, kernel.attributes(context.device), config, context.device);
  const Attributes attributes = attributes_of(config);
  const Dim3 cluster = cluster_of(kernel, config, context.device);
  if (attributes.is_cooperative)
    if (const uint64_t room = resident_clusters(context, stub, config) * volume(cluster);
        volume(config.grid) > room)
      throw Refusal{Status::grid_too_large,
                    message("{} has {} CTAs, and only {} can run at once", kernel.name,
                            volume(config.grid), room),
                    "size the grid with cudaOccupancyMaxActiveBlocksPerMultiprocessor"};

  const sim::RawLaunch launch{.grid = config.grid,
                              .block = as_ints(config.block),
                              .cluster = as_ints(cluster),
                              .shared_bytes = static_cast<int>(config.shared_bytes),
                              .cooperative = attributes.is_cooperative,
                              .arguments = copies_of(kernel, arguments)};
  const Operation asked{.call = context.call,
                        .kernel = &kernel,
                        .starts_early = attributes.starts_early &&
                                        context.device.target.has(Feature::dependent_launch)};
  return [launch, asked](Context& context, Stream& stream) {
    const Repeats::Outcome result = simulate(context, *asked.kernel, launch);
    context.reporter.count_launch();
    std::fwrite(result->printed.data(), 1, result->printed.size(), stdout);
    for (const sim::Finding& found : result->findings)
      context.report(finding_of(found, asked, stream));

    Operation done = asked;
    done.traffic = {result, &result->traffic};
    done.waits_before_trigger = result->waits_before_trigger;
    context.complete(stream, std::move(done));
    if (!result->completed) fail_as_a_gpu_would(context, result->findings.back());
  };
}

// The function may tell any of the host's threads that it has been reached.
Step host_step(std::function<void()> function) {
  return [function = std::move(function)](Context& context, Stream& stream) {
    context.synchronize(stream);
    function();
  };
}

}  // namespace ww::cudart
