// The CUDA driver, loaded on first use so that all else works on a machine without one.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/cuda/driver_abi.h"

namespace ww::cuda {

// The driver is missing, or it refused a request.
class DriverError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Driver : abi::Functions {
  int version = 0;  // 1000 × major + 10 × minor

  // "CUDA_ERROR_OUT_OF_MEMORY (out of memory)"
  std::string describe(abi::Result result) const;

  // Throws "cannot <action> <subject>: <result>" unless the call succeeded.
  void check(abi::Result result, std::string_view action, std::string_view subject = "") const;
};

// Whether there is a driver that starts, which it does only where there is a GPU.
bool has_driver();

// Throws DriverError, saying why, if there is none.
const Driver& driver();

}  // namespace ww::cuda
