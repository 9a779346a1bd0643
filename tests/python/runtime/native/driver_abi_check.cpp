// Compiles only if our declarations of the Driver API agree with cuda.h.
#include <cuda.h>

#include <cstddef>
#include <type_traits>

#include "runtime/cuda/driver_abi.h"

namespace ww::cuda::abi {
namespace {

template <typename Ours, typename Theirs>
constexpr bool passed_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (requires { sizeof(Ours) + sizeof(Theirs); }) {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) >= alignof(Theirs) &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
  } else {
    return !requires { sizeof(Ours); } && !requires { sizeof(Theirs); };  // both are opaque
  }
}

template <typename... Ours, typename... Theirs>
constexpr bool called_alike(Result (* /*ours*/)(Ours...), CUresult (* /*theirs*/)(Theirs...)) {
  return (passed_alike<Ours, Theirs>() && ...);
}

// Where cuda.h renames a function to a newer version, ours must have asked for that version.
#define SPELLING(name) #name
#define CHECK_FUNCTION(name, ...)                         \
  static_assert(called_alike(Functions{}.name, &::name)); \
  static_assert(sizeof(#name) == sizeof(SPELLING(name)));
WW_CUDA_FUNCTIONS(CHECK_FUNCTION)

template <auto Ours, auto Theirs>
constexpr bool kSame = static_cast<int>(Ours) == static_cast<int>(Theirs);

static_assert(kSame<Result::success, CUDA_SUCCESS>);
static_assert(kSame<DeviceAttribute::sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT>);
static_assert(kSame<DeviceAttribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR>);
static_assert(kSame<DeviceAttribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR>);
static_assert(kSame<FunctionAttribute::max_dynamic_shared_bytes,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES>);
static_assert(kSame<FunctionAttribute::non_portable_cluster,
                    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED>);
static_assert(kSame<JitOption::error_log, CU_JIT_ERROR_LOG_BUFFER>);
static_assert(kSame<JitOption::error_log_bytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES>);
static_assert(kSame<kMapToDevice, CU_MEMHOSTALLOC_DEVICEMAP>);
static_assert(kSame<CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL>);
static_assert(kSame<CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED>);
static_assert(kSame<LaunchAttributeId::cluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION>);
static_assert(kSame<LaunchAttributeId::programmatic_serialization,
                    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION>);

static_assert(kSame<MapElement::uint8, CU_TENSOR_MAP_DATA_TYPE_UINT8>);
static_assert(kSame<MapElement::uint16, CU_TENSOR_MAP_DATA_TYPE_UINT16>);
static_assert(kSame<MapElement::uint32, CU_TENSOR_MAP_DATA_TYPE_UINT32>);
static_assert(kSame<MapElement::int32, CU_TENSOR_MAP_DATA_TYPE_INT32>);
static_assert(kSame<MapElement::uint64, CU_TENSOR_MAP_DATA_TYPE_UINT64>);
static_assert(kSame<MapElement::int64, CU_TENSOR_MAP_DATA_TYPE_INT64>);
static_assert(kSame<MapElement::float16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16>);
static_assert(kSame<MapElement::float32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32>);
static_assert(kSame<MapElement::float64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64>);
static_assert(kSame<MapElement::bfloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16>);
static_assert(kSame<MapElement::tf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32>);
static_assert(kSame<MapElement::packed_uint4, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B>);
static_assert(kSame<MapElement::padded_uint4, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B>);
static_assert(kSame<MapInterleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE>);
static_assert(kSame<MapSwizzle::none, CU_TENSOR_MAP_SWIZZLE_NONE>);
static_assert(kSame<MapSwizzle::bytes32, CU_TENSOR_MAP_SWIZZLE_32B>);
static_assert(kSame<MapSwizzle::bytes64, CU_TENSOR_MAP_SWIZZLE_64B>);
static_assert(kSame<MapSwizzle::bytes128, CU_TENSOR_MAP_SWIZZLE_128B>);
static_assert(kSame<MapPromotion::none, CU_TENSOR_MAP_L2_PROMOTION_NONE>);
static_assert(kSame<MapPromotion::bytes64, CU_TENSOR_MAP_L2_PROMOTION_L2_64B>);
static_assert(kSame<MapPromotion::bytes128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B>);
static_assert(kSame<MapPromotion::bytes256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B>);
static_assert(kSame<MapFill::zero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE>);

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value.clusterDim.x));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

}  // namespace
}  // namespace ww::cuda::abi
