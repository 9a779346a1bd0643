// What a launch must know of torch tensors, and tell torch, beyond what DLPack carries. Nothing
// here imports torch: without it, no object is a torch tensor.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "python/bindings/runtime/dlpack_abi.h"

namespace ww::python {

// The C functions through which a library describes a tensor with no Python call and no allocation.
const dlpack::ExchangeApi* exchange_api_of(pybind11::handle object);

namespace torch {

bool is_tensor(pybind11::handle object);
// A Tensor or a Parameter, and no other subclass.
bool is_ordinary(pybind11::handle object);

// The rest take a torch tensor.
bool is_negated(pybind11::handle tensor);
bool requires_grad(pybind11::handle tensor);
bool has_tangent(pybind11::handle tensor);
// (address, dtype, GPU or -1, shape, strides), where there is no exchange API.
pybind11::tuple describe(pybind11::handle tensor);
// Tells autograd, which may have saved the old values.
void report_write(pybind11::handle tensor, const std::string& kernel);

uintptr_t current_stream(int gpu);

}  // namespace torch
}  // namespace ww::python
