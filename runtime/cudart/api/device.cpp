// The device, its errors, and the calls of other libraries that only set something up.
// cudaGetDeviceProperties is in the program's companion.c, since its struct varies with the
// toolkit.
#include <map>

#include "runtime/cudart/context.h"

namespace ww::cudart {
namespace {

void check_device(int ordinal) {
  if (ordinal != 0) throw Refusal{Status::invalid_device};
}

// By cudaLimit: a thread's stack, printf's buffer and the device's heap. They limit nothing here.
std::map<unsigned, size_t>& limits() {
  static std::map<unsigned, size_t> values{{0, 1 << 10}, {1, 1 << 20}, {2, 8 << 20}};
  return values;
}

unsigned device_flags = 0;

// For what only steers the hardware or a profiler.
Status accept(const char* name) {
  return serve(name, [](Context&) {});
}

Status create_blas_handle(const char* name, Handle* handle) {
  return serve(name, [&](Context&) { required(handle) = new_handle(); });
}

}  // namespace

WW_EXPORT Status cudaGetDeviceCount(int* count) {
  return serve(__func__, [&](Context&) { required(count) = 1; });
}
WW_EXPORT Status cudaGetDevice(int* ordinal) {
  return serve(__func__, [&](Context&) { required(ordinal) = 0; });
}
WW_EXPORT Status cudaChooseDevice(int* ordinal, const void*) { return cudaGetDevice(ordinal); }
WW_EXPORT Status cudaSetDevice(int ordinal) {
  return serve(__func__, [&](Context&) { check_device(ordinal); });
}
WW_EXPORT Status cudaInitDevice(int ordinal, unsigned, unsigned) { return cudaSetDevice(ordinal); }

WW_EXPORT Status cudaDeviceGetAttribute(int* value, int attribute, int ordinal) {
  return serve(__func__, [&](Context& c) {
    check_device(ordinal);
    required(value) = c.device.attribute(attribute);
  });
}

WW_EXPORT Status cudaDeviceCanAccessPeer(int* can, int ordinal, int peer) {
  return serve(__func__, [&](Context&) {
    check_device(ordinal);
    check_device(peer);
    required(can) = 0;
  });
}

WW_EXPORT Status cudaDeviceReset() {
  return serve(__func__, [](Context& c) {
    c.streams.host_waits_for_all();
    c.memory.release_all(c.call);
  });
}

WW_EXPORT Status cudaSetDeviceFlags(unsigned flags) {
  return serve(__func__, [&](Context&) { device_flags = flags; });
}
WW_EXPORT Status cudaGetDeviceFlags(unsigned* flags) {
  return serve(__func__, [&](Context&) { required(flags) = device_flags; });
}
WW_EXPORT Status cudaDeviceSetLimit(unsigned limit, size_t value) {
  return serve(__func__, [&](Context&) { limits()[limit] = value; });
}
WW_EXPORT Status cudaDeviceGetLimit(size_t* value, unsigned limit) {
  return serve(__func__, [&](Context&) { required(value) = limits()[limit]; });
}

WW_EXPORT Status cudaDeviceSetCacheConfig() { return accept(__func__); }
WW_EXPORT Status cudaDeviceSetSharedMemConfig() { return accept(__func__); }
WW_EXPORT Status cudaCtxResetPersistingL2Cache() { return accept(__func__); }
WW_EXPORT Status cudaProfilerStart() { return accept(__func__); }
WW_EXPORT Status cudaProfilerStop() { return accept(__func__); }

WW_EXPORT Status cudaPeekAtLastError() {
  accept(__func__);  // which brings up a kernel's fault
  return last_error();
}
WW_EXPORT Status cudaGetLastError() {
  accept(__func__);
  return std::exchange(last_error(), Status::success);
}
WW_EXPORT const char* cudaGetErrorName(Status status) { return wording_of(status).name; }
WW_EXPORT const char* cudaGetErrorString(Status status) { return wording_of(status).description; }

// Test harnesses set cuBLAS up whether or not they use it. Its arithmetic is among what is lacking.
WW_EXPORT Status cublasCreate_v2(Handle* handle) { return create_blas_handle(__func__, handle); }
WW_EXPORT Status cublasLtCreate(Handle* handle) { return create_blas_handle(__func__, handle); }
WW_EXPORT Status cublasDestroy_v2() { return Status::success; }
WW_EXPORT Status cublasLtDestroy() { return Status::success; }
WW_EXPORT Status cublasSetMathMode() { return Status::success; }
WW_EXPORT Status cublasSetStream_v2() { return Status::success; }

// Each function that the program names and the stand-in lacks is defined so that it calls this.
WW_EXPORT void warpwright_lacks(const char* name) {
  // After a kernel's fault nothing is served, but this must not return.
  serve(name, [&](Context&) { throw Lacking(message("{} is not simulated", name)); });
  std::exit(1);
}

}  // namespace ww::cudart
