#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ww::cudart {

// One text of the PTX that nvcc made for several sources with -rdc. What is private to each, its
// file numbers and the names that the compiler made up, is kept apart.
std::string link(std::span<const std::string_view> units);

}  // namespace ww::cudart
