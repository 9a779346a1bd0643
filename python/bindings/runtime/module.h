// The parts of warpwright._runtime. python/warpwright/_runtime.pyi describes them.
#pragma once

#include <pybind11/pybind11.h>

namespace ww::python {

void define_artifact(pybind11::module_& module);
void define_storage(pybind11::module_& module);
void define_cuda(pybind11::module_& module);
void define_targets(pybind11::module_& module);
void define_sizes(pybind11::module_& module);
void define_plans(pybind11::module_& module);
void define_traits(pybind11::module_& module);

}  // namespace ww::python
