// The types of the CUDA Runtime API that cross into the stand-in. Declaring them here lets it build
// with no toolkit. They are the same in CUDA 12 and 13, or have only grown at the end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ww::cudart {

// Each status: our name, its number, CUDA's name, and what cudaGetErrorString says.
#define WW_STATUSES(X)                                                                           \
  X(success, 0, cudaSuccess, "no error")                                                         \
  X(invalid_value, 1, cudaErrorInvalidValue, "invalid argument")                                 \
  X(out_of_memory, 2, cudaErrorMemoryAllocation, "out of memory")                                \
  X(invalid_configuration, 9, cudaErrorInvalidConfiguration, "invalid configuration argument")   \
  X(invalid_pitch, 12, cudaErrorInvalidPitchValue, "invalid pitch argument")                     \
  X(invalid_symbol, 13, cudaErrorInvalidSymbol, "invalid device symbol")                         \
  X(invalid_direction, 21, cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy") \
  X(missing_configuration, 52, cudaErrorMissingConfiguration, "the launch is not configured")    \
  X(invalid_function, 98, cudaErrorInvalidDeviceFunction, "invalid device function")             \
  X(invalid_device, 101, cudaErrorInvalidDevice, "invalid device ordinal")                       \
  X(invalid_handle, 400, cudaErrorInvalidResourceHandle, "invalid resource handle")              \
  X(illegal_state, 401, cudaErrorIllegalState, "the operation cannot be performed now")          \
  X(illegal_address, 700, cudaErrorIllegalAddress, "an illegal memory access was encountered")   \
  X(out_of_resources, 701, cudaErrorLaunchOutOfResources, "too many resources requested")        \
  X(assertion, 710, cudaErrorAssert, "device-side assert triggered")                             \
  X(already_registered, 712, cudaErrorHostMemoryAlreadyRegistered, "memory is already mapped")   \
  X(not_registered, 713, cudaErrorHostMemoryNotRegistered, "memory is not registered")           \
  X(misaligned_address, 716, cudaErrorMisalignedAddress, "misaligned address")                   \
  X(launch_failure, 719, cudaErrorLaunchFailure, "unspecified launch failure")                   \
  X(grid_too_large, 720, cudaErrorCooperativeLaunchTooLarge, "too many cooperative blocks")      \
  X(capture_unsupported, 900, cudaErrorStreamCaptureUnsupported, "not permitted in a capture")   \
  X(capture_unjoined, 904, cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work") \
  X(invalid_cluster, 912, cudaErrorInvalidClusterSize, "invalid cluster size")

enum class Status : uint32_t {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is an enumerator.
#define WW_ENUMERATE(name, number, ...) name = (number),
  WW_STATUSES(WW_ENUMERATE)
#undef WW_ENUMERATE
};

struct Wording {
  const char* name;
  const char* description;
};

constexpr Wording wording_of(Status status) {
  switch (status) {
#define WW_WORD(name, number, cuda_name, description) \
  case Status::name: return {#cuda_name, description};
    WW_STATUSES(WW_WORD)
#undef WW_WORD
  }
  return {"unrecognized error code", "unrecognized error code"};
}

// Of a stream, an event, a graph or a node.
enum class Handle : uintptr_t { null, legacy_stream, thread_stream };

using Dim3 = std::array<uint32_t, 3>;

enum class Direction : uint32_t {
  host_to_host,
  host_to_device,
  device_to_host,
  device_to_device,
  inferred,
};

enum class MemoryType : uint32_t { unregistered, host, device, managed };

struct PointerAttributes {
  MemoryType type;
  int device;
  const void* device_pointer;
  const void* host_pointer;
};

struct PitchedPointer {
  void* pointer;
  size_t pitch, width, height;
};

struct Extent {
  size_t width, height, depth;  // the width is in bytes
};

struct Copy3D {
  struct Side {
    void* array;
    Extent corner;
    PitchedPointer memory;
  };

  Side source, destination;
  Extent extent;
  Direction direction;
};

enum class FunctionAttribute : uint32_t {
  max_dynamic_shared_bytes = 8,
  carveout = 9,
  cluster_width = 11,
  cluster_height = 12,
  cluster_depth = 13,
  non_portable_cluster = 14,
  cluster_policy = 15,
};

struct FunctionAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads, registers, ptx_version, binary_version, caches_in_l1;
  int max_dynamic_shared_bytes, carveout;
  int needs_cluster;
  Dim3 required_cluster;
  int cluster_policy, non_portable_cluster;
};

struct LaunchAttribute {
  enum class Id : uint32_t {
    cooperative = 2,
    cluster = 4,
    programmatic_serialization = 6,
    programmatic_event = 7,
    completion_event = 12,
  };

  Id id;
  alignas(8) std::array<uint32_t, 16> value;
};

struct LaunchConfig {
  Dim3 grid, block;
  size_t shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  uint32_t attribute_count;
};

}  // namespace ww::cudart
