#pragma once

#include <string>

namespace ww::sim {

// Whether a file is among the CUDA toolkit's headers or the host compiler's. A report passes over
// their lines, to the one that the author wrote.
bool is_system_header(const std::string& file);

}  // namespace ww::sim
