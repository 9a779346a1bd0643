// The part of the CUDA Driver API that we call. Declaring it here lets the runtime build with no
// toolkit; a test holds it against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ww::cuda::abi {

using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;

enum class Result : uint32_t { success = 0 };
enum class DeviceAttribute : uint32_t { sm_count = 16, major = 75, minor = 76 };
enum class FunctionAttribute : uint32_t { max_dynamic_shared_bytes = 8, non_portable_cluster = 14 };
enum class JitOption : uint32_t { error_log = 5, error_log_bytes = 6 };
enum class CaptureMode : uint32_t { global = 0, relaxed = 2 };
enum class LaunchAttributeId : uint32_t {
  cooperative = 2,
  cluster = 4,
  programmatic_serialization = 6
};

enum class MapElement : uint32_t {
  uint8 = 0,
  uint16 = 1,
  uint32 = 2,
  int32 = 3,
  uint64 = 4,
  int64 = 5,
  float16 = 6,
  float32 = 7,
  float64 = 8,
  bfloat16 = 9,
  tf32 = 11,
  packed_uint4 = 13,
  padded_uint4 = 14,
};
enum class MapInterleave : uint32_t { none = 0 };
enum class MapSwizzle : uint32_t { none = 0, bytes32 = 1, bytes64 = 2, bytes128 = 3 };
enum class MapPromotion : uint32_t { none = 0, bytes64 = 1, bytes128 = 2, bytes256 = 3 };
enum class MapFill : uint32_t { zero = 0 };

struct alignas(128) EncodedMap {
  std::array<uint64_t, 16> words;
};

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<uint32_t, 16> value;
};

struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

constexpr unsigned kMapToDevice = 2;  // a flag of cuMemHostAlloc

// Each function's exported name, then its parameters. All return a Result.
#define WW_CUDA_FUNCTIONS(X)                                                                    \
  X(cuInit, unsigned)                                                                           \
  X(cuDriverGetVersion, int*)                                                                   \
  X(cuGetErrorName, Result, const char**)                                                       \
  X(cuGetErrorString, Result, const char**)                                                     \
  X(cuDeviceGetCount, int*)                                                                     \
  X(cuDeviceGet, int*, int)                                                                     \
  X(cuDeviceGetName, char*, int, int)                                                           \
  X(cuDeviceGetAttribute, int*, DeviceAttribute, int)                                           \
  X(cuDevicePrimaryCtxRetain, Context*, int)                                                    \
  X(cuCtxGetCurrent, Context*)                                                                  \
  X(cuCtxGetDevice, int*)                                                                       \
  X(cuCtxPushCurrent_v2, Context)                                                               \
  X(cuCtxPopCurrent_v2, Context*)                                                               \
  X(cuThreadExchangeStreamCaptureMode, CaptureMode*)                                            \
  X(cuMemAlloc_v2, uint64_t*, size_t)                                                           \
  X(cuMemFree_v2, uint64_t)                                                                     \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                   \
  X(cuMemFreeHost, void*)                                                                       \
  X(cuMemcpyHtoD_v2, uint64_t, const void*, size_t)                                             \
  X(cuMemcpyDtoH_v2, void*, uint64_t, size_t)                                                   \
  X(cuModuleLoadDataEx, Module*, const void*, unsigned, JitOption*, void**)                     \
  X(cuModuleUnload, Module)                                                                     \
  X(cuModuleGetFunction, Function*, Module, const char*)                                        \
  X(cuFuncSetAttribute, Function, FunctionAttribute, int)                                       \
  X(cuTensorMapEncodeTiled, EncodedMap*, MapElement, uint32_t, void*, const uint64_t*,          \
    const uint64_t*, const uint32_t*, const uint32_t*, MapInterleave, MapSwizzle, MapPromotion, \
    MapFill)                                                                                    \
  X(cuLaunchKernelEx, const LaunchConfig*, Function, void**, void**)                            \
  X(cuStreamSynchronize, Stream)

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define WW_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  WW_CUDA_FUNCTIONS(WW_DECLARE)
#undef WW_DECLARE
};

}  // namespace ww::cuda::abi
