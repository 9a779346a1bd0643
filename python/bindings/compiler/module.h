// The parts of warpwright._compiler. Types cross as their names, and numbers as Python's own.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "compiler/ir/stmt.h"

namespace ww::compiler::python {

namespace py = pybind11;

// pybind11 holds no pointers to const, so these two travel in boxes.
struct BufferBox {
  Buffer buffer;
};
struct LocationBox {
  Location location;
};

// An Expr as it is, or a Python number as a literal beside a value of type `other`.
Expr to_expr(py::handle value, std::optional<Type> other = {});
Exprs to_exprs(const py::sequence& values);

// The file, line, column and function of a place, and of each call that led to it.
py::list frames_of(const Location& location);

void bind_layouts(py::module_& module);
void bind_values(py::module_& module);
void bind_builder(py::module_& module);

}  // namespace ww::compiler::python
