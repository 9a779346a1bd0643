// A stand-in for libcuda.so.1 with an H100, a B200 and an A100 that run nothing. It keeps a log of
// what it is asked, and like the real one it refuses work without a current context.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/cuda/driver_abi.h"

using namespace ww::cuda::abi;

struct ww::cuda::abi::OpaqueContext {
  int device;
  const char* name;
  int major;
  int sm_count;
};

struct ww::cuda::abi::OpaqueFunction {
  Context context;
  int parameters;  // counted in PTX only
  int shared_limit = 48 * 1024;
};

namespace {

constexpr Result kInvalidValue{1};
constexpr Result kInvalidContext{201};

std::array<OpaqueContext, 3> contexts{
    {{0, "Mock H100", 9, 132}, {1, "Mock B200", 10, 148}, {2, "Mock A100", 8, 108}}};
thread_local std::vector<Context> context_stack;
thread_local CaptureMode capture_mode = CaptureMode::global;

std::mutex mutex;  // guards the next three
std::deque<OpaqueFunction> functions;
std::string log_text;
std::string failing;
bool has_started = false;
thread_local const EncodedMap* encoded = nullptr;
thread_local void* mapped = nullptr;
thread_local char written_on_launch = 0;

Context current() { return context_stack.empty() ? nullptr : context_stack.back(); }

// Logs the words as one line, unless that line starts as the one that is to fail.
template <typename... Words>
Result perform(const Words&... words) {
  if (current() == nullptr) return kInvalidContext;
  std::ostringstream line;
  ((line << words << ' '), ...);
  line << "on " << current()->device << '\n';
  const std::scoped_lock lock(mutex);
  if (!failing.empty() && line.str().starts_with(failing)) return kInvalidValue;
  log_text += line.str();
  return Result::success;
}

template <typename Number>
std::string join(const Number* numbers, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += (i > 0 ? "," : "") + std::to_string(numbers[i]);
  return text;
}

int driver_version = 13000;

template <typename Value>
Result answer(Value* out, Value value) {
  *out = value;
  return Result::success;
}

}  // namespace

extern "C" {

const char* mock_take_log() {
  static std::string taken;
  const std::scoped_lock lock(mutex);
  taken = std::exchange(log_text, "");
  return taken.c_str();
}

// As a kernel would, in the latest page-locked memory.
void mock_write_on_launch(char byte) { written_on_launch = byte; }

// Of the latest launch's first argument, which must be a tensor map.
bool mock_map_bit(int bit) { return (encoded->words[bit / 64] >> bit % 64 & 1) != 0; }

// Before the driver is first used.
void mock_set_version(int version) { driver_version = version; }

void mock_fail(const char* start_of_line) {
  const std::scoped_lock lock(mutex);
  failing = start_of_line;
}

bool mock_has_started() { return has_started; }

Result cuInit(unsigned /*flags*/) { return answer(&has_started, true); }
Result cuDriverGetVersion(int* version) { return answer(version, driver_version); }
Result cuGetErrorName(Result /*result*/, const char** name) { return answer(name, "MOCK_ERROR"); }
Result cuGetErrorString(Result /*result*/, const char** text) { return answer(text, "refused"); }
Result cuDeviceGetCount(int* count) { return answer<int>(count, contexts.size()); }

Result cuDeviceGet(int* device, int index) {
  return std::cmp_less(index, contexts.size()) ? answer(device, index) : kInvalidValue;
}

Result cuDeviceGetName(char* name, int size, int device) {
  std::strncpy(name, contexts[device].name, size);
  return Result::success;
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
  if (attribute == DeviceAttribute::sm_count) return answer(value, contexts[device].sm_count);
  return answer(value, attribute == DeviceAttribute::major ? contexts[device].major : 0);
}

Result cuDevicePrimaryCtxRetain(Context* out, int device) { return answer(out, &contexts[device]); }
Result cuCtxGetCurrent(Context* context) { return answer(context, current()); }

Result cuCtxGetDevice(int* device) {
  return current() != nullptr ? answer(device, current()->device) : kInvalidContext;
}

Result cuCtxPushCurrent_v2(Context context) {
  context_stack.push_back(context);
  return Result::success;
}

Result cuCtxPopCurrent_v2(Context* context) {
  if (current() == nullptr) return kInvalidContext;
  *context = current();
  context_stack.pop_back();
  return Result::success;
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return Result::success;
}

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  const Result result = perform("allocate", bytes);
  if (result == Result::success) *address = reinterpret_cast<uint64_t>(std::malloc(bytes));
  return result;
}

Result cuMemFree_v2(uint64_t address) {
  std::free(reinterpret_cast<void*>(address));
  return perform("free");
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  *memory = mapped = std::malloc(bytes);
  return perform("map", bytes);
}

Result cuMemFreeHost(void* memory) {
  std::free(memory);
  return perform("unmap");
}

Result cuMemcpyHtoD_v2(uint64_t /*to*/, const void* /*from*/, size_t bytes) {
  return perform("upload", bytes);
}

Result cuMemcpyDtoH_v2(void* /*to*/, uint64_t /*from*/, size_t bytes) {
  return perform("download", bytes);
}

Result cuModuleLoadDataEx(Module* module, const void* image, unsigned /*option_count*/,
                          JitOption* /*options*/, void** /*values*/) {
  if (capture_mode != CaptureMode::relaxed) return kInvalidValue;
  const std::string_view text = static_cast<const char*>(image);
  int parameters = 0;
  for (size_t at = 0; (at = text.find(".param ", at)) != std::string_view::npos; ++at) ++parameters;
  const Result result = perform("load", text.starts_with("\177ELF") ? "cubin" : "ptx");
  const std::scoped_lock lock(mutex);
  *module =
      reinterpret_cast<Module>(&functions.emplace_back(OpaqueFunction{current(), parameters}));
  return result;
}

Result cuModuleUnload(Module /*module*/) { return perform("unload"); }

Result cuModuleGetFunction(Function* function, Module module, const char* /*name*/) {
  return answer(function, reinterpret_cast<Function>(module));
}

Result cuFuncSetAttribute(Function function, FunctionAttribute attribute, int value) {
  if (attribute == FunctionAttribute::non_portable_cluster) return perform("allow large clusters");
  return value <= 227 * 1024 ? answer(&function->shared_limit, value) : kInvalidValue;
}

Result cuTensorMapEncodeTiled(EncodedMap* map, MapElement element, uint32_t rank, void* address,
                              const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                              const uint32_t* /*element_strides*/, MapInterleave /*interleave*/,
                              MapSwizzle swizzle, MapPromotion /*promotion*/, MapFill /*fill*/) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0) return kInvalidValue;
  map->words[0] = reinterpret_cast<uintptr_t>(address);
  map->words[1] = ~uint64_t{0};
  return perform("encode type", static_cast<int>(element), "extents", join(extents, rank),
                 "strides", join(strides, rank - 1), "box", join(box, rank), "swizzle",
                 static_cast<int>(swizzle));
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function function, void** parameters,
                        void** /*extra*/) {
  if (function->context != current()) return kInvalidContext;
  if (std::cmp_greater(config->shared_bytes, function->shared_limit)) return kInvalidValue;
  if (written_on_launch != 0) *static_cast<char*>(mapped) = std::exchange(written_on_launch, 0);
  encoded = function->parameters > 0 ? static_cast<EncodedMap*>(parameters[0]) : nullptr;
  std::vector<uint64_t> values(function->parameters);
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(&values[i], parameters[i], sizeof(uint64_t));
  return perform("launch grid", join(config->grid.data(), 3), "block",
                 join(config->block.data(), 3), "cluster",
                 config->attribute_count > 0 ? join(config->attributes->value.data(), 3) : "none",
                 "with", join(values.data(), values.size()), "in stream",
                 reinterpret_cast<uintptr_t>(config->stream));
}

Result cuStreamSynchronize(Stream stream) {
  return perform("wait for stream", reinterpret_cast<uintptr_t>(stream));
}

}  // extern "C"
