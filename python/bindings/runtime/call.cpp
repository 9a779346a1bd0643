#include "python/bindings/runtime/call.h"

#include <fmt/format.h>
#include <pybind11/numpy.h>

#include <array>
#include <bit>
#include <stdexcept>
#include <string>
#include <utility>

#include "python/bindings/runtime/dlpack_abi.h"
#include "python/bindings/runtime/torch.h"

namespace py = pybind11;

namespace ww::python {
namespace {

using dlpack::DeviceType;
using dlpack::TypeCode;

// What is wrong with one argument. read_call adds the kernel's and the parameter's names.
class Complaint : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

const char* type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

Scalar read_scalar(py::handle object, DType dtype) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyLong_Check(object.ptr())) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return value;
    const Scalar wide = is_float(dtype) ? Scalar(PyLong_AsDouble(object.ptr()))
                                        : Scalar(uint64_t{PyLong_AsUnsignedLongLong(object.ptr())});
    if (PyErr_Occurred() == nullptr) return wide;
    PyErr_Clear();
    throw Complaint(
        fmt::format("has more than 64 bits, but needs a value that {} can hold", name_of(dtype)));
  }
  if (py::isinstance(object, py::module_::import("numpy").attr("generic"))) {
    const py::object item = object.attr("item")();
    if (PyFloat_Check(item.ptr()) || PyLong_Check(item.ptr())) return read_scalar(item, dtype);
  }
  throw Complaint(
      fmt::format("has type {}, but needs a scalar of type {}", type_name(object), name_of(dtype)));
}

TensorArgument with_rank(int64_t rank) {
  if (rank >= 0 && rank <= kMaxTensorRank) return {.rank = static_cast<int>(rank)};
  throw Complaint(fmt::format("has {} dimensions, but needs at most {}", rank, kMaxTensorRank));
}

// Bytes that each hold two 4-bit values, as the values themselves.
void unpack_pairs(TensorArgument& tensor, DType dtype = DType::float4_e2m1fn) {
  int packed = tensor.rank - 1;
  while (packed >= 0 && tensor.strides[packed] != 1) --packed;
  // Strides say nothing of an empty tensor, nor of rows of one byte.
  if (packed < 0 && tensor.rank > 0 && (tensor.is_empty() || tensor.shape[tensor.rank - 1] == 1)) {
    packed = tensor.rank - 1;
  }
  if (packed < 0) throw Complaint("has no contiguous dimension, but packed 4-bit values need one");
  for (int d = 0; d < tensor.rank; ++d) (d == packed ? tensor.shape : tensor.strides)[d] *= 2;
  tensor.dtype = dtype;
}

Complaint unpacked_nibbles() {
  return Complaint("has a byte for each 4-bit value, but needs them packed in pairs, as uint8");
}

// NumPy's DLPack export knows nothing of ml_dtypes, so arrays are read directly.
TensorArgument read_array(const py::array& array, DType needed) {
  const auto name = py::str(array.dtype()).cast<std::string>();
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) throw Complaint(fmt::format("has dtype {}, but needs {}", name, name_of(needed)));
  if (bits_of(*dtype) == 4) throw unpacked_nibbles();

  TensorArgument tensor = with_rank(array.ndim());
  tensor.address = std::bit_cast<uintptr_t>(array.data());
  tensor.dtype = *dtype;
  tensor.read_only = !array.writeable();
  for (int d = 0; d < tensor.rank; ++d) {
    if (array.shape(d) > 1 && array.strides(d) % array.itemsize() != 0) {
      throw Complaint(fmt::format("has a stride of {} bytes, but needs whole elements of {}",
                                  array.strides(d), array.itemsize()));
    }
    tensor.shape[d] = array.shape(d);
    tensor.strides[d] = array.strides(d) / array.itemsize();
  }
  return tensor;
}

std::optional<DType> dtype_of(const dlpack::Tensor& view) {
  static constexpr auto kCodes = std::to_array<std::pair<TypeCode, DType>>({
      {TypeCode::bfloat, DType::bfloat16},
      {TypeCode::floating, DType::float16},
      {TypeCode::floating, DType::float32},
      {TypeCode::floating, DType::float64},
      {TypeCode::signed_integer, DType::int8},
      {TypeCode::signed_integer, DType::int16},
      {TypeCode::signed_integer, DType::int32},
      {TypeCode::signed_integer, DType::int64},
      {TypeCode::unsigned_integer, DType::uint8},
      {TypeCode::unsigned_integer, DType::uint16},
      {TypeCode::unsigned_integer, DType::uint32},
      {TypeCode::unsigned_integer, DType::uint64},
      {TypeCode::boolean, DType::boolean},
      {TypeCode::float8_e4m3fn, DType::float8_e4m3fn},
      {TypeCode::float8_e5m2, DType::float8_e5m2},
      {TypeCode::float8_e8m0fnu, DType::float8_e8m0fnu},
      {TypeCode::float4_e2m1fn, DType::float4_e2m1fn},
  });
  const bool is_pair_of_nibbles = view.lanes == 2 && view.bits == 4;
  if (view.lanes != 1 && !is_pair_of_nibbles) return std::nullopt;
  for (const auto& [code, dtype] : kCodes) {
    if (code == view.code && bits_of(dtype) == view.bits) return dtype;
  }
  return std::nullopt;
}

bool is_gpu(DeviceType type) {
  return type == DeviceType::cuda || type == DeviceType::cuda_managed;
}

TensorArgument read_view(const dlpack::Tensor& view, uint64_t flags, DType needed) {
  if (!is_gpu(view.device_type) && view.device_type != DeviceType::cpu &&
      view.device_type != DeviceType::cuda_host) {
    throw Complaint("is on another kind of device, but needs to be on the CPU or a CUDA GPU");
  }
  const std::optional<DType> dtype = dtype_of(view);
  if (!dtype) {
    throw Complaint(fmt::format("has a dtype that no kernel takes, but needs {}", name_of(needed)));
  }
  if ((flags & dlpack::kSubbytePadded) != 0) throw unpacked_nibbles();
  if ((flags & dlpack::kCopied) != 0) throw Complaint("exported a copy, but needs to share memory");

  TensorArgument tensor = with_rank(view.ndim);
  tensor.address = std::bit_cast<uintptr_t>(view.data) + view.byte_offset;
  tensor.dtype = *dtype;
  tensor.device = is_gpu(view.device_type) ? view.device_id : kCpu;
  tensor.read_only = (flags & dlpack::kReadOnly) != 0;
  int64_t dense = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    tensor.shape[d] = view.shape[d];
    tensor.strides[d] = view.strides != nullptr ? view.strides[d] : dense;
    dense *= view.shape[d];
  }
  if (view.lanes == 2) unpack_pairs(tensor);
  return tensor;
}

TensorArgument read_exchanged(const dlpack::ExchangeApi& api, py::handle object, DType needed,
                              Call& call) {
  dlpack::Tensor view{};
  if (api.view(object.ptr(), &view) != 0) throw py::error_already_set();
  if (is_gpu(view.device_type) && !call.stream) {
    void* stream = nullptr;
    if (api.current_stream(view.device_type, view.device_id, &stream) != 0) {
      throw py::error_already_set();
    }
    call.stream = std::bit_cast<uintptr_t>(stream);
  }
  return read_view(view, 0, needed);
}

TensorArgument read_described(py::handle object, DType needed) {
  const py::tuple facts = torch::describe(object);
  const auto name = facts[1].cast<std::string>();
  const bool has_pairs = name == "float4_e2m1fn_x2";
  const std::optional<DType> dtype = has_pairs ? DType::uint8 : parse_dtype(name);
  if (!dtype) throw Complaint(fmt::format("has dtype {}, but needs {}", name, name_of(needed)));
  if (bits_of(*dtype) == 4) throw unpacked_nibbles();

  const py::tuple shape = facts[3];
  const py::tuple strides = facts[4];
  TensorArgument tensor = with_rank(std::ssize(shape));
  tensor.address = facts[0].cast<uint64_t>();
  tensor.dtype = *dtype;
  tensor.device = facts[2].cast<int>();
  for (int d = 0; d < tensor.rank; ++d) {
    tensor.shape[d] = shape[d].cast<int64_t>();
    tensor.strides[d] = strides[d].cast<int64_t>();
  }
  if (has_pairs) unpack_pairs(tensor);
  return tensor;
}

// The capsule is never marked as consumed, so dropping it releases the tensor.
TensorArgument read_exported(py::handle object, DType needed, Call& call) {
  const py::object stream = call.stream ? py::object(py::int_(*call.stream)) : py::none();
  const py::object exported =
      py::module_::import("warpwright._base.dlpack").attr("export")(object, stream);
  call.exports.push_back(exported);
  if (const py::object chosen = exported.attr("stream"); !chosen.is_none()) {
    call.stream = chosen.cast<uintptr_t>();
  }
  call.must_wait |= exported.attr("must_wait").cast<bool>();

  const py::object capsule = exported.attr("capsule");
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return read_view(*py::capsule(capsule).get_pointer<dlpack::Tensor>(), 0, needed);
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* managed = py::capsule(capsule).get_pointer<dlpack::VersionedTensor>();
    if (managed->version.major == dlpack::kMajorVersion) {
      return read_view(managed->tensor, managed->flags, needed);
    }
  }
  throw Complaint("exported something other than a DLPack 0 or 1 tensor");
}

TensorArgument read_tensor(py::handle object, DType needed, Call& call) {
  // Once another library has chosen the stream, only __dlpack__ can order this tensor's work first.
  if (const auto* api = exchange_api_of(object); api != nullptr && call.exports.empty()) {
    return read_exchanged(*api, object, needed, call);
  }
  if (call.exports.empty() && torch::is_tensor(object)) {
    const TensorArgument tensor = read_described(object, needed);
    if (tensor.device != kCpu && !call.stream) call.stream = torch::current_stream(tensor.device);
    return tensor;
  }
  if (py::isinstance<py::array>(object)) {
    return read_array(py::reinterpret_borrow<py::array>(object), needed);
  }
  if (py::hasattr(object, "__dlpack__")) return read_exported(object, needed, call);
  throw Complaint(
      fmt::format("has type {}, but needs a tensor of {}: a NumPy array, a torch "
                  "tensor or any other that speaks DLPack",
                  type_name(object), name_of(needed)));
}

// What DLPack does not say of a torch tensor.
void check_torch_tensor(py::handle tensor) {
  if (torch::is_negated(tensor)) {
    throw Complaint(
        "is a lazily negated view, but needs its values in memory; pass its resolve_neg()");
  }
  if (torch::has_tangent(tensor)) {
    throw Complaint("has a forward-mode tangent, which the kernel would drop; pass its detach()");
  }
}

TensorArgument seen_through(TensorArgument view, const TensorArgument& tensor) {
  view.address += tensor.address;
  view.device = tensor.device;
  view.read_only = tensor.read_only;
  return view;
}

const TensorArgument* view_at(std::span<const View> views, size_t i) {
  return i < views.size() && views[i] ? &*views[i] : nullptr;
}

Argument read_argument(const Parameter& parameter, py::handle object, const TensorArgument* view,
                       Call& call) {
  if (const auto* scalar = std::get_if<ScalarParameter>(&parameter.kind)) {
    return read_scalar(object, scalar->dtype);
  }
  const DType needed = std::get<TensorParameter>(parameter.kind).dtype;
  TensorArgument tensor = read_tensor(object, needed, call);
  if (view != nullptr) {
    tensor = seen_through(*view, tensor);
  } else if (torch::is_tensor(object)) {
    check_torch_tensor(object);
  }
  if (bits_of(needed) == 4 && tensor.dtype == DType::uint8) unpack_pairs(tensor, needed);
  return tensor;
}

}  // namespace

Call read_call(const Artifact& artifact, const py::tuple& objects, std::span<const View> views) {
  check_argument_count(artifact, objects.size());
  Call call;
  call.arguments.reserve(objects.size());
  for (const py::handle object : objects) {
    const size_t i = call.arguments.size();
    try {
      call.arguments.push_back(
          read_argument(artifact.parameters[i], object, view_at(views, i), call));
    } catch (const Complaint& complaint) {
      throw ArgumentError(artifact, i, complaint.what());
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      const auto cause = py::str(error.value()).cast<std::string>();
      throw ArgumentError(artifact, i,
                          "cannot share its memory: " + cause.substr(0, cause.find('\n')));
    }
  }
  return call;
}

void report_writes(const Artifact& artifact, const py::tuple& objects,
                   std::span<const View> views) {
  for (size_t i = 0; i < artifact.parameters.size(); ++i) {
    const auto* tensor = std::get_if<TensorParameter>(&artifact.parameters[i].kind);
    if (tensor == nullptr || !tensor->written || view_at(views, i) != nullptr) continue;
    const py::handle object = PyTuple_GET_ITEM(objects.ptr(), i);
    if (torch::is_tensor(object)) torch::report_write(object, artifact.entry);
  }
}

std::optional<TensorArgument> read_ordinary_tensor(py::handle object) {
  if (!torch::is_ordinary(object) || torch::is_negated(object)) return std::nullopt;
  try {
    const auto* api = exchange_api_of(object);
    if (api == nullptr) return read_described(object, DType::uint8);
    dlpack::Tensor view{};
    if (api->view(object.ptr(), &view) != 0) throw py::error_already_set();
    return read_view(view, 0, DType::uint8);
  } catch (const Complaint&) {
    return std::nullopt;
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return std::nullopt;
  }
}

std::optional<TensorArgument> peek_at_tensor(py::handle object, bool takes_pairs) {
  if (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr())) return std::nullopt;
  Call call;
  call.stream = exchange_api_of(object) != nullptr ? std::optional<uintptr_t>(0) : std::nullopt;
  try {
    TensorArgument tensor = read_tensor(object, DType::float32, call);
    if (takes_pairs && tensor.dtype == DType::uint8) unpack_pairs(tensor);
    return tensor;
  } catch (const Complaint&) {
    return std::nullopt;
  } catch (const py::error_already_set&) {  // the call itself will report it
    return std::nullopt;
  }
}

int first_gpu_among(const py::tuple& objects) {
  for (const py::handle object : objects) {
    if (const auto* api = exchange_api_of(object)) {
      dlpack::Tensor view{};
      // A tensor that has no view is reported by name when its call is read.
      if (api->view(object.ptr(), &view) != 0) PyErr_Clear();
      if (is_gpu(view.device_type)) return view.device_id;
    } else if (torch::is_tensor(object)) {
      if (object.attr("is_cuda").cast<bool>()) return object.attr("get_device")().cast<int>();
    } else if (py::hasattr(object, "__dlpack_device__")) {
      const auto [type, id] = object.attr("__dlpack_device__")().cast<std::pair<int, int>>();
      if (is_gpu(static_cast<DeviceType>(type))) return id;
    }
  }
  return kCpu;
}

}  // namespace ww::python
