#include "python/bindings/runtime/torch.h"

namespace py = pybind11;

namespace ww::python {
namespace {

const dlpack::ExchangeApi* exchange_api_of_type(py::handle type) {
  static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(type, name, py::none());
  if (capsule.is_none()) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) PyErr_Clear();
  while (api != nullptr && api->version.major != dlpack::kMajorVersion) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

// What every launch uses, looked up once.
struct Torch {
  py::module_ internals = py::module_::import("warpwright._base.torch_internals");
  py::module_ tensors = py::module_::import("warpwright._base.torch_tensors");
  py::object tensor = py::module_::import("torch").attr("Tensor");
  py::object parameter = py::module_::import("torch.nn").attr("Parameter");
  py::object is_neg = tensor.attr("is_neg");
  py::object increment_versions = internals.attr("increment_versions");
  py::object forward_ad = internals.attr("FORWARD_AD");
  py::object level = internals.attr("LEVEL");
  const dlpack::ExchangeApi* api = exchange_api_of_type(tensor);
};

// Set by the first torch tensor, under the GIL. It is never freed, since Python ends first.
const Torch* known = nullptr;

bool is_known_type(py::handle object) {
  const py::handle type = py::type::handle_of(object);
  return known != nullptr && (type.is(known->tensor) || type.is(known->parameter));
}

py::object call(py::handle function, py::handle argument) {
  PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

const dlpack::ExchangeApi* exchange_api_of(py::handle object) {
  return is_known_type(object) ? known->api : exchange_api_of_type(py::type::handle_of(object));
}

namespace torch {

bool is_tensor(py::handle object) {
  if (known == nullptr) {
    PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (module == nullptr) return false;
    const py::object tensor = py::getattr(module, "Tensor", py::none());
    if (tensor.is_none() || !py::isinstance(object, tensor)) return false;
    known = new Torch;
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(known->tensor.ptr()));
}

bool is_ordinary(py::handle object) { return is_tensor(object) && is_known_type(object); }

bool is_negated(py::handle tensor) { return call(known->is_neg, tensor).ptr() == Py_True; }

bool requires_grad(py::handle tensor) {
  static PyObject* const name = PyUnicode_InternFromString("requires_grad");
  return py::getattr(tensor, name).ptr() == Py_True;
}

bool has_tangent(py::handle tensor) {
  if (PyLong_AsLong(PyDict_GetItem(known->forward_ad.ptr(), known->level.ptr())) < 0) return false;
  return known->tensors.attr("has_tangent")(tensor).cast<bool>();
}

py::tuple describe(py::handle tensor) { return known->tensors.attr("describe")(tensor); }

void report_write(py::handle tensor, const std::string& kernel) {
  call(known->increment_versions, py::make_tuple(tensor));
  if (requires_grad(tensor)) known->tensors.attr("end_history")(tensor, kernel);
}

uintptr_t current_stream(int gpu) {
  return known->internals.attr("current_stream")(gpu).cast<uintptr_t>();
}

}  // namespace torch
}  // namespace ww::python
