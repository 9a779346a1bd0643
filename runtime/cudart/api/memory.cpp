// Allocating, freeing, copying and filling.
#include "runtime/cudart/copies.h"

namespace ww::cudart {
namespace {

using enum Allocation::Kind;
using enum Form;

constexpr size_t kPitchUnit = 512;
constexpr Handle kThePool{0x100};

Status allocate(const char* name, void** pointer, size_t bytes, Allocation::Kind kind) {
  return serve(name,
               [&](Context& c) { required(pointer) = c.memory.allocate(kind, bytes, c.call); });
}

Status allocate_async(const char* name, void** pointer, size_t bytes, Handle handle) {
  return serve(name, [&](Context& c) {
    Stream& stream = c.stream(handle);
    required(pointer) = c.memory.allocate(device, bytes, c.call);
    if (bytes > 0) claim(c, stream, c.memory.starting_at(*pointer, {device}), "allocates");
  });
}

PitchedPointer allocate_pitched(Context& c, const Extent& extent) {
  const size_t pitch = (extent.width + kPitchUnit - 1) / kPitchUnit * kPitchUnit;
  size_t bytes = 0;
  if (pitch < extent.width || __builtin_mul_overflow(pitch, extent.height, &bytes) ||
      __builtin_mul_overflow(bytes, extent.depth, &bytes))
    throw Refusal{Status::out_of_memory};
  return {c.memory.allocate(device, bytes, c.call), pitch, extent.width, extent.height};
}

// Freeing waits for all of the device's work.
Status release(const char* name, void* pointer, std::initializer_list<Allocation::Kind> kinds) {
  return serve(name, [&](Context& c) {
    if (pointer == nullptr) return;
    c.memory.release(c.memory.starting_at(pointer, kinds), c.call);
    c.streams.host_waits_for_all();
  });
}

Status perform(const char* name, const auto& operation, Handle stream, Form form) {
  return serve(name, [&](Context& c) { submit(c, operation, stream, form); });
}

void* part_of(Context& c, const void* symbol, size_t offset, size_t bytes) {
  const std::span<std::byte> variable = c.registry.variable(symbol);
  if (offset > variable.size() || bytes > variable.size() - offset)
    throw Refusal{Status::invalid_value,
                  message("{} bytes from byte {} are more than the symbol's {}", bytes, offset,
                          variable.size())};
  return variable.data() + offset;
}

// There is one memory, so hints about where data should be have nothing to do.
Status take_hint(const char* name) {
  return serve(name, [](Context&) {});
}

}  // namespace

WW_EXPORT Status cudaMalloc(void** pointer, size_t bytes) {
  return allocate(__func__, pointer, bytes, device);
}
WW_EXPORT Status cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate(__func__, pointer, bytes, managed);
}
WW_EXPORT Status cudaMallocHost(void** pointer, size_t bytes) {
  return allocate(__func__, pointer, bytes, pinned);
}
WW_EXPORT Status cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate(__func__, pointer, bytes, pinned);
}
WW_EXPORT Status cudaMallocAsync(void** pointer, size_t bytes, Handle stream) {
  return allocate_async(__func__, pointer, bytes, stream);
}
WW_EXPORT Status cudaMallocFromPoolAsync(void** pointer, size_t bytes, Handle, Handle stream) {
  return allocate_async(__func__, pointer, bytes, stream);
}

WW_EXPORT Status cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return serve(__func__, [&](Context& c) {
    const PitchedPointer made = allocate_pitched(c, {width, height, 1});
    required(pointer) = made.pointer;
    required(pitch) = made.pitch;
  });
}

WW_EXPORT Status cudaMalloc3D(PitchedPointer* pointer, Extent extent) {
  return serve(__func__, [&](Context& c) { required(pointer) = allocate_pitched(c, extent); });
}

WW_EXPORT Status cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  return serve(__func__, [&](Context& c) {
    c.memory.register_host({static_cast<std::byte*>(pointer), bytes}, c.call);
  });
}

WW_EXPORT Status cudaFree(void* pointer) { return release(__func__, pointer, {device, managed}); }
WW_EXPORT Status cudaFreeHost(void* pointer) { return release(__func__, pointer, {pinned}); }
WW_EXPORT Status cudaHostUnregister(void* pointer) {
  return release(__func__, pointer, {registered});
}

WW_EXPORT Status cudaFreeAsync(void* pointer, Handle stream) {
  return serve(__func__, [&](Context& c) {
    if (pointer == nullptr) return;
    const Allocation& allocation = c.memory.starting_at(pointer, {device});
    claim(c, c.stream(stream), allocation, "frees");
    c.memory.release(allocation, c.call);
  });
}

WW_EXPORT Status cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  return serve(__func__, [&](Context& c) {
    const Allocation* allocation = c.memory.holding(address_of(on_host));
    if (allocation == nullptr || allocation->kind == device) throw Refusal{Status::invalid_value};
    required(on_device) = on_host;
  });
}

WW_EXPORT Status cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return serve(__func__, [&](Context& c) {
    const Allocation* allocation = c.memory.holding(address_of(pointer));
    PointerAttributes& result = required(attributes);
    if (allocation == nullptr)
      result = {MemoryType::unregistered, -2, nullptr, pointer};
    else if (allocation->is_on_host())
      result = {MemoryType::host, 0, pointer, pointer};
    else if (allocation->kind == managed)
      result = {MemoryType::managed, 0, pointer, pointer};
    else
      result = {MemoryType::device, 0, pointer, nullptr};
  });
}

WW_EXPORT Status cudaMemGetInfo(size_t* free, size_t* total) {
  return serve(__func__, [&](Context& c) {
    if (free != nullptr) *free = c.memory.free_bytes();
    if (total != nullptr) *total = Device::kMemoryBytes;
  });
}

WW_EXPORT Status cudaDeviceGetDefaultMemPool(Handle* pool, int) {
  return serve(__func__, [&](Context&) { required(pool) = kThePool; });
}
WW_EXPORT Status cudaDeviceGetMemPool(Handle* pool, int) {
  return serve(__func__, [&](Context&) { required(pool) = kThePool; });
}

WW_EXPORT Status cudaMemPoolSetAttribute() { return take_hint(__func__); }
WW_EXPORT Status cudaMemPoolTrimTo() { return take_hint(__func__); }
WW_EXPORT Status cudaMemAdvise() { return take_hint(__func__); }
WW_EXPORT Status cudaMemPrefetchAsync() { return take_hint(__func__); }
WW_EXPORT Status cudaStreamAttachMemAsync() { return take_hint(__func__); }

WW_EXPORT Status cudaMemcpy(void* to, const void* from, size_t bytes, Direction direction) {
  return perform(__func__, Copy::plain(to, from, bytes, direction), {}, plain);
}
WW_EXPORT Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, Direction direction,
                                 Handle stream) {
  return perform(__func__, Copy::plain(to, from, bytes, direction), stream, async);
}
WW_EXPORT Status cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, Direction direction) {
  const Copy copy{{to, to_pitch}, {from, from_pitch}, {width, height, 1}, direction};
  return perform(__func__, copy, {}, plain);
}
WW_EXPORT Status cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                   size_t width, size_t height, Direction direction,
                                   Handle stream) {
  const Copy copy{{to, to_pitch}, {from, from_pitch}, {width, height, 1}, direction};
  return perform(__func__, copy, stream, async);
}
WW_EXPORT Status cudaMemcpy3D(const Copy3D* copy) {
  return serve(__func__, [&](Context& c) { submit(c, Copy::of(required(copy)), {}, plain); });
}
WW_EXPORT Status cudaMemcpy3DAsync(const Copy3D* copy, Handle stream) {
  return serve(__func__, [&](Context& c) { submit(c, Copy::of(required(copy)), stream, async); });
}

WW_EXPORT Status cudaMemset(void* to, int value, size_t bytes) {
  return perform(__func__, Fill{{to}, {bytes, 1, 1}, value}, {}, plain);
}
WW_EXPORT Status cudaMemsetAsync(void* to, int value, size_t bytes, Handle stream) {
  return perform(__func__, Fill{{to}, {bytes, 1, 1}, value}, stream, async);
}
WW_EXPORT Status cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return perform(__func__, Fill{{to, pitch}, {width, height, 1}, value}, {}, plain);
}
WW_EXPORT Status cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                                   Handle stream) {
  return perform(__func__, Fill{{to, pitch}, {width, height, 1}, value}, stream, async);
}
WW_EXPORT Status cudaMemset3D(PitchedPointer to, int value, Extent extent) {
  return perform(__func__, Fill{Rows::of(to), extent, value}, {}, plain);
}
WW_EXPORT Status cudaMemset3DAsync(PitchedPointer to, int value, Extent extent, Handle stream) {
  return perform(__func__, Fill{Rows::of(to), extent, value}, stream, async);
}

WW_EXPORT Status cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, Direction direction) {
  return serve(__func__, [&](Context& c) {
    submit(c, Copy::plain(part_of(c, symbol, offset, bytes), from, bytes, direction), {}, plain);
  });
}
WW_EXPORT Status cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                         size_t offset, Direction direction, Handle stream) {
  return serve(__func__, [&](Context& c) {
    submit(c, Copy::plain(part_of(c, symbol, offset, bytes), from, bytes, direction), stream,
           async);
  });
}
WW_EXPORT Status cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                      Direction direction) {
  return serve(__func__, [&](Context& c) {
    submit(c, Copy::plain(to, part_of(c, symbol, offset, bytes), bytes, direction), {}, plain);
  });
}
WW_EXPORT Status cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes,
                                           size_t offset, Direction direction, Handle stream) {
  return serve(__func__, [&](Context& c) {
    submit(c, Copy::plain(to, part_of(c, symbol, offset, bytes), bytes, direction), stream, async);
  });
}

WW_EXPORT Status cudaGetSymbolAddress(void** address, const void* symbol) {
  return serve(__func__,
               [&](Context& c) { required(address) = c.registry.variable(symbol).data(); });
}
WW_EXPORT Status cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return serve(__func__, [&](Context& c) { required(bytes) = c.registry.variable(symbol).size(); });
}

}  // namespace ww::cudart
