#include "runtime/cudart/copies.h"

#include <cstring>

namespace ww::cudart {
namespace {

using AllTraffic = std::vector<sim::Traffic>;

bool is_empty(const Extent& extent) {
  return extent.width == 0 || extent.height == 0 || extent.depth == 0;
}

std::byte* row_of(const Rows& rows, const Extent& extent, uint64_t index) {
  return reinterpret_cast<std::byte*>(address_of(rows.first) + index % extent.height * rows.pitch +
                                      index / extent.height * rows.slice_pitch);
}

uint64_t row_count(const Extent& extent) { return extent.height * extent.depth; }

// Null for pageable memory.
const Allocation* allocation_of(const Memory& memory, const Rows& rows, const Extent& extent,
                                std::string_view side) {
  if (row_count(extent) > 1 && rows.pitch < extent.width)
    throw Refusal{Status::invalid_pitch, message("the {} has a pitch of {} bytes and rows of {}",
                                                 side, rows.pitch, extent.width)};
  if (extent.depth > 1 && rows.slice_pitch < extent.height * rows.pitch)
    throw Refusal{Status::invalid_value, message("the {}'s slices have too few rows", side)};
  const uint64_t last_row = address_of(row_of(rows, extent, row_count(extent) - 1));
  return memory.holding_all(rows.first, last_row - address_of(rows.first) + extent.width, side);
}

sim::Traffic traffic_of(const Rows& rows, const Extent& extent, bool writes) {
  sim::Traffic traffic{.manner = {.reads = !writes, .writes = writes}};
  for (uint64_t i = 0; i < row_count(extent); ++i)
    traffic.bytes.add(address_of(row_of(rows, extent, i)), extent.width);
  return traffic;
}

// CUDA goes by the addresses, and refuses only a pageable one that is said to be the device's.
void check_direction(Direction direction, const Allocation* destination, const Allocation* source) {
  using enum Direction;
  if (direction > inferred) throw Refusal{Status::invalid_direction, "there is no such direction"};
  const auto require = [](const Allocation* allocation, std::string_view side) {
    if (allocation == nullptr)
      throw Refusal{Status::invalid_value,
                    message("the {} is said to be on the device, but is the host's", side),
                    "check the order of the arguments, and the direction"};
  };
  if (direction == host_to_device || direction == device_to_device)
    require(destination, "destination");
  if (direction == device_to_host || direction == device_to_device) require(source, "source");
}

bool is_on_device(const Allocation* allocation) {
  return allocation != nullptr && !allocation->is_on_host() &&
         allocation->kind != Allocation::Kind::managed;
}

// By "API synchronization behavior" in the runtime's manual.
bool host_waits(const Allocation* destination, const Allocation* source, Form form) {
  if (destination == nullptr) return true;
  if (form == Form::async)
    return (source == nullptr || source->is_on_host()) && destination->is_on_host();
  return !is_on_device(destination) || (source != nullptr && !is_on_device(source));
}

}  // namespace

Rows Rows::of(const PitchedPointer& memory, const Extent& corner) {
  const uint64_t slice_pitch = memory.pitch * memory.height;
  return {static_cast<std::byte*>(memory.pointer) + corner.width + corner.height * memory.pitch +
              corner.depth * slice_pitch,
          memory.pitch, slice_pitch};
}

Copy Copy::plain(const void* destination, const void* source, size_t bytes, Direction direction) {
  return {{destination}, {source}, {bytes, 1, 1}, direction};
}

Copy Copy::of(const Copy3D& copy) {
  if (copy.source.array != nullptr || copy.destination.array != nullptr)
    throw Lacking("copies of a cudaArray are not simulated");
  return {Rows::of(copy.destination.memory, copy.destination.corner),
          Rows::of(copy.source.memory, copy.source.corner), copy.extent, copy.direction};
}

Step copy_step(Context& context, const Copy& copy, Form form) {
  if (is_empty(copy.extent)) return [](Context&, Stream&) {};
  const auto* to = allocation_of(context.memory, copy.destination, copy.extent, "destination");
  const auto* from = allocation_of(context.memory, copy.source, copy.extent, "source");
  check_direction(copy.direction, to, from);
  AllTraffic traffic;
  if (to != nullptr) traffic.push_back(traffic_of(copy.destination, copy.extent, true));
  if (from != nullptr) traffic.push_back(traffic_of(copy.source, copy.extent, false));
  const Operation operation{.call = context.call,
                            .traffic = std::make_shared<AllTraffic>(std::move(traffic)),
                            .is_staged = form == Form::plain && from == nullptr};
  return [copy, operation](Context& context, Stream& stream) {
    const Memory::Opening opening(context.memory);
    for (uint64_t i = 0; i < row_count(copy.extent); ++i)
      std::memmove(row_of(copy.destination, copy.extent, i), row_of(copy.source, copy.extent, i),
                   copy.extent.width);
    context.complete(stream, operation);
  };
}

Step fill_step(Context& context, const Fill& fill) {
  if (is_empty(fill.extent)) return [](Context&, Stream&) {};
  if (allocation_of(context.memory, fill.destination, fill.extent, "destination") == nullptr)
    throw Refusal{Status::invalid_value, "the destination is the host's pageable memory"};
  const Operation operation{
      .call = context.call,
      .traffic = std::make_shared<AllTraffic>(1, traffic_of(fill.destination, fill.extent, true))};
  return [fill, operation](Context& context, Stream& stream) {
    const Memory::Opening opening(context.memory);
    for (uint64_t i = 0; i < row_count(fill.extent); ++i) {
      std::byte* row = row_of(fill.destination, fill.extent, i);
      if (fill.value_bytes == 1)
        std::memset(row, fill.value, fill.extent.width);
      else
        for (uint64_t byte = 0; byte < fill.extent.width; byte += fill.value_bytes)
          std::memcpy(row + byte, &fill.value, fill.value_bytes);
    }
    context.complete(stream, operation);
  };
}

void submit(Context& context, const Copy& copy, Handle handle, Form form) {
  Stream& stream = context.stream(handle);
  const Step step = copy_step(context, copy, form);
  if (is_empty(copy.extent)) return;
  const Allocation* destination = context.memory.holding(address_of(copy.destination.first));
  const Allocation* source = context.memory.holding(address_of(copy.source.first));
  if (form == Form::plain && source == nullptr) context.synchronize(stream);
  context.submit(stream, step);
  if (!stream.capture.graph && host_waits(destination, source, form)) context.synchronize(stream);
}

void submit(Context& context, const Fill& fill, Handle handle, Form form) {
  Stream& stream = context.stream(handle);
  context.submit(stream, fill_step(context, fill));
  if (form == Form::plain && !is_empty(fill.extent) &&
      !is_on_device(context.memory.holding(address_of(fill.destination.first))))
    context.synchronize(stream);
}

void claim(Context& context, Stream& stream, const Allocation& allocation, std::string_view verb) {
  if (stream.capture.graph)
    throw Lacking(message("{} in a graph is not simulated", context.call.name));
  const auto traffic = traffic_of({allocation.bytes.data()}, {allocation.bytes.size(), 1, 1}, true);
  context.complete(
      stream,
      {.call = context.call, .verb = verb, .traffic = std::make_shared<AllTraffic>(1, traffic)});
}

}  // namespace ww::cudart
