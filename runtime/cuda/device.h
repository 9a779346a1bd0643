// GPUs and their primary contexts, which torch, CuPy and JAX use too.
#pragma once

#include <optional>
#include <string>

#include "runtime/cuda/driver_abi.h"

namespace ww::cuda {

struct Device {
  int index = 0;
  std::string name;
  int major = 0;  // of the compute capability
  int minor = 0;
  int sm_count = 0;
};

// Creates no context, so it takes none of the GPU's memory.
Device describe_device(int index);

// Zero if there is no driver.
int device_count();

// The GPU of this thread's current context, else the first; nothing if there is no GPU.
std::optional<int> current_device();

// Retained for the life of the process.
abi::Context primary_context(int index);

// Makes a context current for a while, and then leaves the thread as it found it.
class ContextScope {
 public:
  explicit ContextScope(abi::Context context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace ww::cuda
