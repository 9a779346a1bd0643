#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <variant>

namespace ww::cuda {
namespace {

template <typename Pointer>
void resolve(void* library, const char* name, Pointer& function) {
  function = reinterpret_cast<Pointer>(dlsym(library, name));
  if (function != nullptr) return;
  throw DriverError(fmt::format("the CUDA driver lacks {}; update it to CUDA 12 or later", name));
}

Driver load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw DriverError(fmt::format("there is no CUDA driver: {}", dlerror()));

  Driver cu;
#define WW_RESOLVE(name, ...) resolve(library, #name, cu.name);
  WW_CUDA_FUNCTIONS(WW_RESOLVE)
#undef WW_RESOLVE
  cu.check(cu.cuInit(0), "start the CUDA driver");
  cu.check(cu.cuDriverGetVersion(&cu.version), "read the CUDA driver's version");
  return cu;
}

// The driver, or why there is none. A failure is final too, so that asking stays cheap.
const std::variant<Driver, std::string>& outcome() {
  static const auto once = []() -> std::variant<Driver, std::string> {
    try {
      return load();
    } catch (const DriverError& error) {
      return error.what();
    }
  }();
  return once;
}

}  // namespace

std::string Driver::describe(abi::Result result) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != abi::Result::success ||
      cuGetErrorString(result, &meaning) != abi::Result::success) {
    return fmt::format("CUDA error {}", static_cast<uint32_t>(result));
  }
  return fmt::format("{} ({})", name, meaning);
}

void Driver::check(abi::Result result, std::string_view action, std::string_view subject) const {
  if (result == abi::Result::success) return;
  throw DriverError(fmt::format("cannot {}{}{}: {}", action, subject.empty() ? "" : " ", subject,
                                describe(result)));
}

bool has_driver() { return std::holds_alternative<Driver>(outcome()); }

const Driver& driver() {
  if (const auto* loaded = std::get_if<Driver>(&outcome())) return *loaded;
  throw DriverError(std::get<std::string>(outcome()));
}

}  // namespace ww::cuda
