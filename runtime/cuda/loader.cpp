#include "runtime/cuda/loader.h"

#include <fmt/format.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

namespace ww::cuda {
namespace {

constexpr int kLargestPortableCluster = 8;

// Loading allocates, which would otherwise invalidate a graph that any thread is capturing.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().check(exchange(), "relax stream capture"); }
  ~RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  abi::Result exchange() { return driver().cuThreadExchangeStreamCaptureMode(&mode_); }

  abi::CaptureMode mode_ = abi::CaptureMode::relaxed;
};

struct Unload {
  void operator()(abi::Module module) const { driver().cuModuleUnload(module); }
};
using OwnedModule = std::unique_ptr<abi::OpaqueModule, Unload>;

OwnedModule load_module(const std::string& entry, const std::string& image) {
  const Driver& cu = driver();
  std::array<char, 4096> log{};
  std::array options{abi::JitOption::error_log, abi::JitOption::error_log_bytes};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  abi::Module module = nullptr;
  const abi::Result result =
      cu.cuModuleLoadDataEx(&module, image.c_str(), options.size(), options.data(), values.data());
  if (result == abi::Result::success) return OwnedModule(module);
  throw DriverError(fmt::format("cannot load {}: {}{}{}", entry, cu.describe(result),
                                log[0] != 0 ? "\n" : "", log.data()));
}

abi::Function prepare_entry(abi::Module module, const Artifact& artifact) {
  const Driver& cu = driver();
  abi::Function function = nullptr;
  cu.check(cu.cuModuleGetFunction(&function, module, artifact.entry.c_str()), "find the entry",
           artifact.entry);
  cu.check(cu.cuFuncSetAttribute(function, abi::FunctionAttribute::max_dynamic_shared_bytes,
                                 artifact.shared_bytes),
           fmt::format("give {} bytes of shared memory to", artifact.shared_bytes), artifact.entry);
  if (const auto [x, y, z] = artifact.cluster; int64_t{x} * y * z > kLargestPortableCluster) {
    cu.check(cu.cuFuncSetAttribute(function, abi::FunctionAttribute::non_portable_cluster, 1),
             "allow a large cluster for", artifact.entry);
  }
  return function;
}

}  // namespace

abi::Function load_function(abi::Context context, const Artifact& artifact,
                            const std::string& image) {
  using Key = std::tuple<abi::Context, std::string, int, std::array<int, 3>, std::string>;
  static std::mutex mutex;
  static std::map<Key, abi::Function> loaded;

  const std::scoped_lock lock(mutex);
  abi::Function& function =
      loaded[{context, artifact.entry, artifact.shared_bytes, artifact.cluster, image}];
  if (function == nullptr) {
    const ContextScope scope(context);
    const RelaxedCapture relaxed;
    OwnedModule module = load_module(artifact.entry, image);
    function = prepare_entry(module.get(), artifact);
    std::ignore = module.release();
  }
  return function;
}

}  // namespace ww::cuda
