// The key under which an op keeps its plan for a call. Every warm call of an op makes one.
#include <string>
#include <utility>

#include "python/bindings/runtime/call.h"
#include "python/bindings/runtime/module.h"
#include "python/bindings/runtime/torch.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace ww::python {
namespace {

constexpr uint64_t kLineBytes = 128;  // of L2. No plan depends on more of an address than this.
constexpr int kDeepest = 2;           // of tuples and lists within an argument

// The arrays of other libraries are not.
bool is_hashable(py::handle value) {
  if (PyObject_Hash(value.ptr()) != -1) return true;
  PyErr_Clear();
  return false;
}

// All about a call but the data of its tensors: bytes where that is quick, and else the objects.
class Key {
 public:
  Key() { bytes_.reserve(256); }

  // False if the call can have no key.
  bool add(py::handle value, int depth = 0) {
    PyObject* const object = value.ptr();
    append(Py_TYPE(object));  // since 1, 1.0 and True are equal
    if (value.is_none()) return true;
    if (torch::is_tensor(value)) return add_tensor(value);
    if (PyFloat_CheckExact(object)) {
      append(PyFloat_AS_DOUBLE(object));  // and so are 0.0 and -0.0
      return true;
    }
    if (PyTuple_Check(object) || PyList_Check(object)) {
      append(py::len(value));
      for (const py::handle item : value) {
        if (depth == kDeepest || !add(item, depth + 1)) return false;
      }
      return true;
    }
    objects_.append(value);
    return is_hashable(value);
  }

  bool add(py::handle name, py::handle value, bool is_declared) {
    objects_.append(name);
    if (is_declared || torch::is_tensor(value)) return add(value);
    // A number for a user's function goes to the kernel as it is, and may change at every call.
    append(nullptr);
    values_.append(value);
    return is_hashable(value);
  }

  py::tuple finish() {
    objects_.append(py::bytes(bytes_));
    return py::make_tuple(py::tuple(objects_), values_);
  }

 private:
  bool add_tensor(py::handle object) {
    const std::optional<TensorArgument> tensor = read_ordinary_tensor(object);
    if (!tensor) return false;
    values_.append(object);
    append(tensor->address % kLineBytes);
    append(tensor->dtype);
    append(tensor->device);
    append(torch::requires_grad(object));
    append(tensor->rank);
    for (int d = 0; d < tensor->rank; ++d) append(std::pair(tensor->shape[d], tensor->strides[d]));
    return true;
  }

  template <typename Value>
  void append(Value value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(Value));
  }

  std::string bytes_;
  py::list objects_;
  py::list values_;
};

py::tuple key_of_call(const py::tuple& args, const py::dict& options, const py::dict& declared) {
  Key key;
  bool has_key = true;
  for (const py::handle value : args) has_key = has_key && key.add(value);
  for (const auto [name, value] : options) {
    has_key = has_key && key.add(name, value, PyDict_Contains(declared.ptr(), name.ptr()) == 1);
  }
  return has_key ? key.finish() : py::tuple(py::make_tuple(py::none(), py::none()));
}

}  // namespace

void define_plans(py::module_& module) {
  module.def("key_of_call", &key_of_call, "args"_a, "options"_a, "declared"_a);
}

}  // namespace ww::python
