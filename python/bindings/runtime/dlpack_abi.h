// The part of DLPack 1's ABI that a consumer needs. Declaring it here spares the build a
// dependency; a test holds it against dlpack.h.
#pragma once

#include <cstdint>

namespace ww::dlpack {

constexpr uint32_t kMajorVersion = 1;

enum class DeviceType : int32_t { none = 0, cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };

enum class TypeCode : uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  floating = 2,
  bfloat = 4,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e5m2 = 12,
  float8_e8m0fnu = 14,
  float4_e2m1fn = 17,
};

constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kCopied = 2;
constexpr uint64_t kSubbytePadded = 4;

struct Version {
  uint32_t major;
  uint32_t minor;
};

struct Tensor {
  void* data;
  DeviceType device_type;
  int32_t device_id;
  int32_t ndim;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // null in older producers' row-major tensors
  uint64_t byte_offset;
};

// In a capsule named "dltensor_versioned". One named "dltensor" starts with a bare Tensor.
struct VersionedTensor {
  Version version;
  void* manager;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// In a capsule named "dlpack_exchange_api" on a tensor's type. The functions return 0, or set a
// Python error.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*view)(void* object, Tensor* out);  // may be null
  int (*current_stream)(DeviceType type, int32_t id, void** out);
};

}  // namespace ww::dlpack
