// Compiles only if our declarations of DLPack agree with dlpack.h.
#include <ATen/dlpack.h>

#include <cstddef>

#include "python/bindings/runtime/dlpack_abi.h"

namespace ww::dlpack {
namespace {

template <auto Ours, auto Theirs>
constexpr bool kSame = static_cast<int>(Ours) == static_cast<int>(Theirs);

static_assert(kSame<kMajorVersion, DLPACK_MAJOR_VERSION>);
static_assert(kSame<kReadOnly, DLPACK_FLAG_BITMASK_READ_ONLY>);
static_assert(kSame<kCopied, DLPACK_FLAG_BITMASK_IS_COPIED>);
static_assert(kSame<kSubbytePadded, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED>);
static_assert(kSame<DeviceType::cpu, kDLCPU>);
static_assert(kSame<DeviceType::cuda, kDLCUDA>);
static_assert(kSame<DeviceType::cuda_host, kDLCUDAHost>);
static_assert(kSame<DeviceType::cuda_managed, kDLCUDAManaged>);
static_assert(kSame<TypeCode::signed_integer, kDLInt>);
static_assert(kSame<TypeCode::unsigned_integer, kDLUInt>);
static_assert(kSame<TypeCode::floating, kDLFloat>);
static_assert(kSame<TypeCode::bfloat, kDLBfloat>);
static_assert(kSame<TypeCode::boolean, kDLBool>);
static_assert(kSame<TypeCode::float8_e4m3fn, kDLFloat8_e4m3fn>);
static_assert(kSame<TypeCode::float8_e5m2, kDLFloat8_e5m2>);
static_assert(kSame<TypeCode::float8_e8m0fnu, kDLFloat8_e8m0fnu>);
static_assert(kSame<TypeCode::float4_e2m1fn, kDLFloat4_e2m1fn>);

static_assert(sizeof(Tensor) == sizeof(DLTensor));
static_assert(offsetof(Tensor, device_type) == offsetof(DLTensor, device.device_type));
static_assert(offsetof(Tensor, device_id) == offsetof(DLTensor, device.device_id));
static_assert(offsetof(Tensor, ndim) == offsetof(DLTensor, ndim));
static_assert(offsetof(Tensor, code) == offsetof(DLTensor, dtype.code));
static_assert(offsetof(Tensor, bits) == offsetof(DLTensor, dtype.bits));
static_assert(offsetof(Tensor, lanes) == offsetof(DLTensor, dtype.lanes));
static_assert(offsetof(Tensor, shape) == offsetof(DLTensor, shape));
static_assert(offsetof(Tensor, strides) == offsetof(DLTensor, strides));
static_assert(offsetof(Tensor, byte_offset) == offsetof(DLTensor, byte_offset));
static_assert(offsetof(DLManagedTensor, dl_tensor) == 0);

static_assert(offsetof(VersionedTensor, flags) == offsetof(DLManagedTensorVersioned, flags));
static_assert(offsetof(VersionedTensor, tensor) == offsetof(DLManagedTensorVersioned, dl_tensor));

static_assert(offsetof(ExchangeApi, older) == offsetof(DLPackExchangeAPI, header.prev_api));
static_assert(offsetof(ExchangeApi, view) ==
              offsetof(DLPackExchangeAPI, dltensor_from_py_object_no_sync));
static_assert(offsetof(ExchangeApi, current_stream) ==
              offsetof(DLPackExchangeAPI, current_work_stream));

}  // namespace
}  // namespace ww::dlpack
