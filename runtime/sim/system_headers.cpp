#include "runtime/sim/system_headers.h"

#include <filesystem>

namespace ww::sim {

bool is_system_header(const std::string& file) {
  std::filesystem::path folder;
  for (const auto& part : std::filesystem::path(file).lexically_normal()) {
    folder /= part;
    std::error_code unreadable;
    if (part == "include" &&
        (folder == "/usr/include" || exists(folder / "cuda_runtime.h", unreadable)))
      return true;
  }
  return false;
}

}  // namespace ww::sim
