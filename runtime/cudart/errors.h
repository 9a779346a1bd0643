// The two ways in which a call can fail.
#pragma once

#include <stdexcept>
#include <string>

#include "runtime/cudart/abi.h"
#include "runtime/sim/message.h"

namespace ww::cudart {

using sim::message;

// CUDA would fail too. With a reason, that is a finding; with none, it is an answer that a right
// program may ask for, such as that memory has run out.
struct Refusal {
  Status status;
  std::string reason;
  std::string fix;
};

// CUDA could do it, and the stand-in cannot. The program ends.
struct Lacking : std::runtime_error {
  using runtime_error::runtime_error;
};

// What a call's argument points to.
template <class T>
T& required(T* pointer) {
  if (pointer == nullptr) throw Refusal{Status::invalid_value, "an argument is a null pointer"};
  return *pointer;
}

}  // namespace ww::cudart
