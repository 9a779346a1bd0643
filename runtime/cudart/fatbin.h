// The device code that nvcc puts in a program, which must not be compressed.
#pragma once

#include <map>
#include <string_view>
#include <vector>

namespace ww::cudart {

struct Fatbin {
  std::vector<std::string_view> ptx;          // several, if they were compiled with -rdc
  std::map<std::string_view, int> registers;  // that ptxas gave each kernel's threads

  // `wrapper` is what the program gives __cudaRegisterFatBinary.
  static Fatbin read(const void* wrapper);
};

}  // namespace ww::cudart
