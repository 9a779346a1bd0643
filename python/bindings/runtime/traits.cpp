// What a kernel that is specialised at the call needs to know of its arguments.
#include <pybind11/stl.h>

#include <bit>
#include <string>

#include "python/bindings/runtime/call.h"
#include "python/bindings/runtime/module.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace ww::python {
namespace {

// Tells 0 and 1 from all else, and each power of two that divides a number, up to this.
constexpr uint64_t kLargestFactor = 32;

char class_of(uint64_t value) {
  return static_cast<char>(value < 2 ? value : 2 + std::countr_zero(value | kLargestFactor));
}

std::optional<int64_t> read_integer(py::handle object) {
  if (!PyIndex_Check(object.ptr()) || PySequence_Check(object.ptr())) return std::nullopt;
  const py::int_ number = object.attr("__index__")();
  return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
}

// Calls with the same key suit the same specialisation.
py::bytes traits_of(const py::tuple& args) {
  std::string key;
  for (const py::handle object : args) {
    if (const auto tensor = peek_at_tensor(object)) {
      key += {'t', static_cast<char>(tensor->dtype), static_cast<char>(tensor->device),
              class_of(tensor->address), static_cast<char>(tensor->rank)};
      for (int d = 0; d < tensor->rank; ++d)
        key += {class_of(tensor->shape[d]), class_of(tensor->strides[d])};
    } else if (const auto number = read_integer(object)) {
      key += {'i', class_of(*number)};
    } else {
      key += '?';
    }
  }
  return key;
}

py::object described(py::handle object, bool takes_pairs) {
  const auto tensor = peek_at_tensor(object, takes_pairs);
  if (!tensor) return py::cast(read_integer(object));
  const auto first = [&](const auto& values) {
    return std::vector(values.begin(), values.begin() + tensor->rank);
  };
  return py::make_tuple(name_of(tensor->dtype), tensor->address, first(tensor->shape),
                        first(tensor->strides));
}

}  // namespace

void define_traits(py::module_& module) {
  module.def("traits_of", &traits_of, "args"_a);
  module.def("described", &described, "argument"_a, "takes_pairs"_a = false);
}

}  // namespace ww::python
