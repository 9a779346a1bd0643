#pragma once

#include <string>
#include <string_view>

namespace ww::sim {

// A C++ function or variable as its author would call it, such as "bins" or "reduce<float, 256>":
// with no parameters, result or enclosing scope. Any other name stays as it is.
std::string demangle(std::string_view symbol);

}  // namespace ww::sim
