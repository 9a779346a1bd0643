// The little of the driver's API that programs of the runtime's use: tensor maps, and what they ask
// before making one. The two APIs agree on the numbers of these statuses.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "runtime/cudart/context.h"
#include "runtime/sim/machine/tensor_map.h"

namespace ww::cudart {
namespace {

constexpr Handle kTheContext{0x200};

// A failure of the driver's is not the runtime's last error.
Status serve_driver(const char* name, const std::function<void(Context&)>& body) {
  const Status earlier = last_error();
  const Status status = serve(name, body);
  last_error() = earlier;
  return status;
}

Status find_entry(const char* name, const char* symbol, void** function, int* outcome) {
  return serve(name, [&](Context&) {
    const std::string wanted = &required(symbol);
    Dl_info self{};
    dladdr(&kTheContext, &self);
    void* library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    required(function) = dlsym(library, (wanted + "_v2").c_str());
    if (*function == nullptr) *function = dlsym(library, symbol);
    if (*function == nullptr) throw Lacking(message("{} is not simulated", wanted));
    if (outcome != nullptr) *outcome = 0;
  });
}

sim::TensorMapObject& map_at(sim::TensorMapObject* map) {
  if (address_of(map) % sim::kTensorMapAlignment != 0)
    throw Refusal{Status::invalid_value, "the CUtensorMap is not aligned to 64 bytes"};
  return required(map);
}

template <class T>
std::vector<T> list_of(const T* first, uint32_t count) {
  if (count == 0) return {};
  return {&required(first), first + count};
}

}  // namespace

WW_EXPORT Status cudaGetDriverEntryPoint(const char* symbol, void** function, uint64_t,
                                         int* outcome) {
  return find_entry(__func__, symbol, function, outcome);
}
WW_EXPORT Status cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned,
                                                  uint64_t, int* outcome) {
  return find_entry(__func__, symbol, function, outcome);
}
WW_EXPORT Status cuGetProcAddress_v2(const char* symbol, void** function, int, uint64_t,
                                     int* outcome) {
  return find_entry(__func__, symbol, function, outcome);
}

WW_EXPORT Status cuTensorMapEncodeTiled(sim::TensorMapObject* map, uint32_t data_type,
                                        uint32_t rank, void* address, const uint64_t* extents,
                                        const uint64_t* byte_strides, const uint32_t* box,
                                        const uint32_t* element_strides, uint32_t interleave,
                                        uint32_t swizzle, uint32_t, uint32_t fill) {
  return serve_driver(__func__, [&](Context&) {
    if (rank < 1 || rank > kMaxTensorMapRank)
      throw Refusal{Status::invalid_value, message("the rank is {}, not 1 to 5", rank)};
    if (interleave != 0) throw Lacking("an interleaved tensor map is not simulated");
    try {
      map_at(map) = sim::TensorMapObject::tiled(
          {address_of(address), data_type, list_of(extents, rank), list_of(byte_strides, rank - 1),
           list_of(box, rank), list_of(element_strides, rank), interleave, swizzle, fill});
    } catch (const std::invalid_argument& problem) {
      throw Refusal{Status::invalid_value, problem.what()};
    }
  });
}

WW_EXPORT Status cuTensorMapReplaceAddress(sim::TensorMapObject* map, void* address) {
  return serve_driver(__func__, [&](Context&) {
    sim::TensorMapObject changed = map_at(map);
    changed.address = address_of(address);
    if (const std::string problem = changed.problem(); !problem.empty())
      throw Refusal{Status::invalid_value, "the tensor map " + problem};
    *map = changed;
  });
}

WW_EXPORT Status cuInit(unsigned) {
  return serve_driver(__func__, [](Context&) {});
}
WW_EXPORT Status cuDeviceGetCount(int* count) {
  return serve_driver(__func__, [&](Context&) { required(count) = 1; });
}
WW_EXPORT Status cuDeviceGet(int* device, int ordinal) {
  return serve_driver(__func__, [&](Context&) {
    if (ordinal != 0) throw Refusal{Status::invalid_device};
    required(device) = 0;
  });
}
WW_EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int) {
  return serve_driver(__func__,
                      [&](Context& c) { required(value) = c.device.attribute(attribute); });
}
WW_EXPORT Status cuDeviceGetName(char* name, int room, int) {
  return serve_driver(__func__, [&](Context& c) {
    std::snprintf(&required(name), room, "Warpwright's simulated sm_%d", c.device.capability);
  });
}
WW_EXPORT Status cuDeviceTotalMem_v2(size_t* bytes, int) {
  return serve_driver(__func__, [&](Context&) { required(bytes) = Device::kMemoryBytes; });
}

WW_EXPORT Status cuCtxGetCurrent(Handle* context) {
  return serve_driver(__func__, [&](Context&) { required(context) = kTheContext; });
}
WW_EXPORT Status cuCtxGetDevice(int* device) { return cuDeviceGet(device, 0); }
WW_EXPORT Status cuCtxSynchronize() {
  return serve_driver(__func__, [](Context& c) { c.streams.host_waits_for_all(); });
}

WW_EXPORT Status cuGetErrorName(Status status, const char** name) {
  *name = wording_of(status).name;
  return Status::success;
}
WW_EXPORT Status cuGetErrorString(Status status, const char** description) {
  *description = wording_of(status).description;
  return Status::success;
}

}  // namespace ww::cudart
