// Streams and events. Work is over as soon as it is asked for, so a query never finds any left.
#include <algorithm>

#include "runtime/cudart/launch.h"

namespace ww::cudart {
namespace {

constexpr unsigned kNonBlocking = 1;    // a flag of a stream
constexpr unsigned kDisableTiming = 2;  // a flag of an event
constexpr int kGreatestPriority = -5;

Status create_stream(const char* name, Handle* handle, unsigned flags, int priority) {
  return serve(name, [&](Context& c) {
    static int count = 0;
    Stream& stream = c.streams.create(message("stream {}", ++count), (flags & kNonBlocking) == 0);
    stream.priority = std::clamp(priority, kGreatestPriority, 0);
    required(handle) = c.stream_handles.add(&stream);
  });
}

Status create_event(const char* name, Handle* handle, unsigned flags) {
  return serve(name, [&](Context& c) {
    required(handle) = c.events.add({.has_timing = (flags & kDisableTiming) == 0});
  });
}

Status record_event(const char* name, Handle handle, Handle stream_handle) {
  return serve(name, [&](Context& c) {
    Event& event = c.events[handle];
    Stream& stream = c.stream(stream_handle);
    event.capture = stream.capture;
    if (stream.capture.graph) return;
    event.clock = c.streams.reach(stream);
    event.recorded = std::chrono::steady_clock::now();
  });
}

Status wait_for_stream(const char* name, Handle stream) {
  return serve(name, [&](Context& c) { c.synchronize(c.stream(stream)); });
}

Status wait_for_event(const char* name, Handle event) {
  return serve(name, [&](Context& c) { c.streams.host_waits_for(c.events[event].clock); });
}

// Waiting for an event of a capture brings the stream into that capture.
void follow(Stream& stream, const Capture& capture) {
  if (capture.graph->capturing.empty() ||
      (stream.capture.graph && stream.capture.graph != capture.graph))
    throw Refusal{Status::invalid_value, "the event was recorded in another capture"};
  if (!std::exchange(stream.capture.graph, capture.graph))
    capture.graph->capturing.push_back(&stream);
  stream.capture.frontier.insert(capture.frontier.begin(), capture.frontier.end());
}

}  // namespace

WW_EXPORT Status cudaStreamCreate(Handle* stream) { return create_stream(__func__, stream, 0, 0); }
WW_EXPORT Status cudaStreamCreateWithFlags(Handle* stream, unsigned flags) {
  return create_stream(__func__, stream, flags, 0);
}
WW_EXPORT Status cudaStreamCreateWithPriority(Handle* stream, unsigned flags, int priority) {
  return create_stream(__func__, stream, flags, priority);
}
WW_EXPORT Status cudaStreamDestroy(Handle stream) {
  return serve(__func__, [&](Context& c) { c.stream_handles.remove(stream); });
}

WW_EXPORT Status cudaStreamGetFlags(Handle handle, unsigned* flags) {
  return serve(__func__, [&](Context& c) {
    const Stream& stream = c.stream(handle);
    required(flags) = stream.is_blocking || &stream == &c.streams.legacy() ? 0 : kNonBlocking;
  });
}
WW_EXPORT Status cudaStreamGetPriority(Handle stream, int* priority) {
  return serve(__func__, [&](Context& c) { required(priority) = c.stream(stream).priority; });
}
WW_EXPORT Status cudaStreamGetId(Handle stream, uint64_t* id) {
  return serve(__func__, [&](Context& c) { required(id) = c.stream(stream).number; });
}
WW_EXPORT Status cudaStreamGetDevice(Handle, int* device) {
  return serve(__func__, [&](Context&) { required(device) = 0; });
}
// A stream's attributes only steer the hardware.
WW_EXPORT Status cudaStreamSetAttribute(Handle stream) {
  return serve(__func__, [&](Context& c) { c.stream(stream); });
}
WW_EXPORT Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return serve(__func__, [&](Context&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kGreatestPriority;
  });
}

WW_EXPORT Status cudaStreamSynchronize(Handle stream) { return wait_for_stream(__func__, stream); }
WW_EXPORT Status cudaStreamQuery(Handle stream) { return wait_for_stream(__func__, stream); }
WW_EXPORT Status cudaDeviceSynchronize() {
  return serve(__func__, [](Context& c) { c.streams.host_waits_for_all(); });
}

WW_EXPORT Status cudaStreamWaitEvent(Handle stream_handle, Handle handle, unsigned) {
  return serve(__func__, [&](Context& c) {
    Stream& stream = c.stream(stream_handle);
    if (const Event& event = c.events[handle]; event.capture.graph)
      follow(stream, event.capture);
    else
      stream.wait_for(event.clock);
  });
}

WW_EXPORT Status cudaLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return serve(__func__, [&](Context& c) {
    c.submit(c.stream(stream), host_step([call = &required(function), data] { call(data); }));
  });
}
WW_EXPORT Status cudaStreamAddCallback(Handle stream, void (*function)(Handle, Status, void*),
                                       void* data, unsigned) {
  return serve(__func__, [&](Context& c) {
    c.submit(c.stream(stream), host_step([call = &required(function), stream, data] {
               call(stream, Status::success, data);
             }));
  });
}

WW_EXPORT Status cudaEventCreate(Handle* event) { return create_event(__func__, event, 0); }
WW_EXPORT Status cudaEventCreateWithFlags(Handle* event, unsigned flags) {
  return create_event(__func__, event, flags);
}
WW_EXPORT Status cudaEventDestroy(Handle event) {
  return serve(__func__, [&](Context& c) { c.events.remove(event); });
}
WW_EXPORT Status cudaEventRecord(Handle event, Handle stream) {
  return record_event(__func__, event, stream);
}
WW_EXPORT Status cudaEventRecordWithFlags(Handle event, Handle stream, unsigned) {
  return record_event(__func__, event, stream);
}
WW_EXPORT Status cudaEventSynchronize(Handle event) { return wait_for_event(__func__, event); }
WW_EXPORT Status cudaEventQuery(Handle event) { return wait_for_event(__func__, event); }

// This is the time that the simulation took, which says nothing of a GPU's.
WW_EXPORT Status cudaEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return serve(__func__, [&](Context& c) {
    const auto time_of = [&](Handle handle) {
      const Event& event = c.events[handle];
      if (!event.has_timing || !event.recorded)
        throw Refusal{Status::invalid_handle, "an event has no timing, or was never recorded"};
      return *event.recorded;
    };
    required(milliseconds) =
        std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}

}  // namespace ww::cudart
