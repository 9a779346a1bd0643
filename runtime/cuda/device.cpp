#include "runtime/cuda/device.h"

#include <array>

#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

int handle_of(int index) {
  const Driver& cu = driver();
  int handle = 0;
  cu.check(cu.cuDeviceGet(&handle, index), "find GPU", std::to_string(index));
  return handle;
}

abi::Context current_context() {
  const Driver& cu = driver();
  abi::Context context = nullptr;
  cu.check(cu.cuCtxGetCurrent(&context), "read the current context");
  return context;
}

}  // namespace

Device describe_device(int index) {
  const Driver& cu = driver();
  const int handle = handle_of(index);
  const auto attribute = [&](abi::DeviceAttribute which) {
    int value = 0;
    cu.check(cu.cuDeviceGetAttribute(&value, which, handle), "describe GPU", std::to_string(index));
    return value;
  };
  std::array<char, 256> name{};
  cu.check(cu.cuDeviceGetName(name.data(), name.size() - 1, handle), "name GPU",
           std::to_string(index));
  return {.index = index,
          .name = name.data(),
          .major = attribute(abi::DeviceAttribute::major),
          .minor = attribute(abi::DeviceAttribute::minor),
          .sm_count = attribute(abi::DeviceAttribute::sm_count)};
}

int device_count() {
  int count = 0;
  if (has_driver()) driver().check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::optional<int> current_device() {
  const int count = device_count();
  if (count == 0) return std::nullopt;
  if (current_context() == nullptr) return 0;

  const Driver& cu = driver();
  int handle = 0;
  cu.check(cu.cuCtxGetDevice(&handle), "read the current GPU");
  for (int index = 0; index < count; ++index) {
    if (handle_of(index) == handle) return index;
  }
  return 0;
}

abi::Context primary_context(int index) {
  const Driver& cu = driver();
  abi::Context context = nullptr;
  cu.check(cu.cuDevicePrimaryCtxRetain(&context, handle_of(index)), "create a context on GPU",
           std::to_string(index));
  return context;
}

ContextScope::ContextScope(abi::Context context) {
  if (current_context() == context) return;
  const Driver& cu = driver();
  cu.check(cu.cuCtxPushCurrent_v2(context), "switch contexts");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  abi::Context popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent_v2(&popped);
}

}  // namespace ww::cuda
