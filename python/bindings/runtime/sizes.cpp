#include "python/bindings/runtime/sizes.h"

#include <bit>
#include <stdexcept>
#include <string>
#include <utility>

#include "python/bindings/runtime/module.h"

namespace py = pybind11;

namespace ww::python {
namespace {

using Kind = Step::Kind;

// As Python computes it. Nothing where a test fails, Python raises, or 64 bits are too few.
std::optional<int64_t> computed(Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  const auto unless = [&](bool fails) { return fails ? std::nullopt : std::optional(result); };
  switch (kind) {
    case Kind::add: return unless(__builtin_add_overflow(a, b, &result));
    case Kind::subtract: return unless(__builtin_sub_overflow(a, b, &result));
    case Kind::multiply: return unless(__builtin_mul_overflow(a, b, &result));
    case Kind::floor_divide: return b > 0 ? std::optional(a / b - (a % b < 0)) : std::nullopt;
    case Kind::modulo: return b > 0 ? std::optional(a % b + (a % b < 0) * b) : std::nullopt;
    case Kind::bit_and: return a & b;
    case Kind::bit_or: return a | b;
    case Kind::shift_left:
      return unless(b < 0 || b > 62 || __builtin_mul_overflow(a, int64_t{1} << b, &result));
    case Kind::shift_right: return b >= 0 && b < 64 ? std::optional(a >> b) : std::nullopt;
    case Kind::bit_length: return std::bit_width(a < 0 ? -uint64_t(a) : uint64_t(a));
    case Kind::is_less: return unless(a >= b);
    case Kind::is_not_less: return unless(a < b);
    case Kind::is_equal: return unless(a != b);
    case Kind::is_not_equal: return unless(a == b);
    case Kind::input:
    case Kind::constant: break;
  }
  return std::nullopt;
}

py::int_ pinned(const Size& size) { return {size.trace->pin(size.step)}; }

py::object plain(py::handle value) {
  if (py::isinstance<Size>(value)) return pinned(value.cast<const Size&>());
  return py::reinterpret_borrow<py::object>(value);
}

// The step that gives another operand, if it is an int or a Size of the same trace.
std::optional<int> step_of(py::handle other, const Size& size) {
  if (size.trace->is_pinned(size.step) && !py::isinstance<Size>(other)) return std::nullopt;
  if (PyLong_Check(other.ptr())) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(other.ptr(), &overflow);
    return overflow == 0 ? std::optional(size.trace->constant(value)) : std::nullopt;
  }
  if (!py::isinstance<Size>(other)) return std::nullopt;
  const auto& [trace, step] = other.cast<const Size&>();
  const bool are_pinned = trace->is_pinned(step) && size.trace->is_pinned(size.step);
  return trace == size.trace && !are_pinned ? std::optional(step) : std::nullopt;
}

py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Defines __name__ and __rname__. What is not traced, `python` computes from pinned values.
void define_operator(py::class_<Size>& type, const std::string& name, std::optional<Kind> kind,
                     binaryfunc python) {
  for (const bool is_reflected : {false, true}) {
    const auto apply = [=](const Size& size, py::handle other) {
      if (const auto step = kind ? step_of(other, size) : std::nullopt) {
        const auto result = size.trace->record(is_reflected ? Step{*kind, *step, size.step}
                                                            : Step{*kind, size.step, *step});
        if (result) return py::cast(Size{size.trace, *result});
      }
      const py::object own = pinned(size);
      const py::object theirs = plain(other);
      return checked(is_reflected ? python(theirs.ptr(), own.ptr())
                                  : python(own.ptr(), theirs.ptr()));
    };
    type.def(((is_reflected ? "__r" : "__") + name + "__").c_str(), apply);
  }
}

py::object compare(const Size& size, py::handle other, int relation) {
  if (PyNumber_Check(other.ptr()) == 0)
    return py::reinterpret_borrow<py::object>(Py_NotImplemented);
  const std::optional<int> step = step_of(other, size);
  if (!step) return checked(PyObject_RichCompare(pinned(size).ptr(), plain(other).ptr(), relation));

  const bool asks_equality = relation == Py_EQ || relation == Py_NE;
  const bool is_swapped = relation == Py_GT || relation == Py_LE;
  Step test{asks_equality ? Kind::is_equal : Kind::is_less, is_swapped ? *step : size.step,
            is_swapped ? size.step : *step};
  const bool holds = size.trace->record(test).has_value();
  if (!holds) {
    test.kind = asks_equality ? Kind::is_not_equal : Kind::is_not_less;
    size.trace->record(test);
  }
  return py::bool_(holds == (relation == Py_EQ || relation == Py_LT || relation == Py_GT));
}

}  // namespace

size_t replay(std::span<const Step> steps, size_t first, std::span<const int64_t> inputs,
              std::span<int64_t> values) {
  for (size_t i = first; i < steps.size(); ++i) {
    const auto& [kind, left, right] = steps[i];
    if (kind == Kind::input || kind == Kind::constant) {
      values[i] = kind == Kind::input ? inputs[left] : right;
    } else if (const auto value = computed(kind, values[left], values[right])) {
      values[i] = *value;
    } else {
      return i;
    }
  }
  return steps.size();
}

py::tuple Trace::follow(const py::sequence& numbers) {
  py::list sizes;
  for (const py::object number : numbers) {
    const int64_t value = inputs_.at(next_input_);
    const int step = *record({Kind::input, next_input_++});
    // Zeros and ones are asked after so often that it is quicker to know them, and the same goes
    // for sizes that are equal. DLPack and torch also disagree about some, such as those of fp4.
    if (value <= 1 || value != number.cast<int64_t>()) {
      pin(step);
      sizes.append(number);
      continue;
    }
    const int first = first_inputs_.try_emplace(value, step).first->second;
    if (first != step) record({Kind::is_equal, step, first});
    sizes.append(Size{shared_from_this(), first});
  }
  return {std::move(sizes)};
}

std::optional<int> Trace::record(Step step) {
  if (is_finished_) throw std::logic_error("a plan has kept a size, and not passed it to a step");
  if (const auto found = places_.find(step); found != places_.end()) return found->second;
  const int place = std::ssize(steps_);
  steps_.push_back(step);
  values_.resize(steps_.size());
  if (replay(steps_, place, inputs_, values_) < steps_.size()) {
    steps_.pop_back();
    return std::nullopt;
  }
  pinned_.push_back(step.kind == Kind::constant);
  return places_[step] = place;
}

int64_t Trace::pin(int step) {
  if (!pinned_[step]) record({Kind::is_equal, step, constant(values_[step])});
  pinned_[step] = true;
  return values_[step];
}

const std::vector<Step>& Trace::finish() {
  if (next_input_ != std::ssize(inputs_)) throw std::logic_error("a plan has missed a tensor");
  is_finished_ = true;
  places_.clear();
  first_inputs_.clear();
  return steps_;
}

void define_sizes(py::module_& module) {
  py::class_<Trace, std::shared_ptr<Trace>>(module, "Trace").def("follow", &Trace::follow);

  py::class_<Size> type(module, "Size");
  define_operator(type, "add", Kind::add, PyNumber_Add);
  define_operator(type, "sub", Kind::subtract, PyNumber_Subtract);
  define_operator(type, "mul", Kind::multiply, PyNumber_Multiply);
  define_operator(type, "floordiv", Kind::floor_divide, PyNumber_FloorDivide);
  define_operator(type, "mod", Kind::modulo, PyNumber_Remainder);
  define_operator(type, "and", Kind::bit_and, PyNumber_And);
  define_operator(type, "or", Kind::bit_or, PyNumber_Or);
  define_operator(type, "lshift", Kind::shift_left, PyNumber_Lshift);
  define_operator(type, "rshift", Kind::shift_right, PyNumber_Rshift);
  define_operator(type, "xor", std::nullopt, PyNumber_Xor);
  define_operator(type, "truediv", std::nullopt, PyNumber_TrueDivide);
  define_operator(type, "divmod", std::nullopt, PyNumber_Divmod);
  define_operator(type, "pow", std::nullopt,
                  [](PyObject* a, PyObject* b) { return PyNumber_Power(a, b, Py_None); });

  for (const auto& [name, relation] : {std::pair("__lt__", Py_LT),
                                       {"__le__", Py_LE},
                                       {"__eq__", Py_EQ},
                                       {"__ne__", Py_NE},
                                       {"__gt__", Py_GT},
                                       {"__ge__", Py_GE}}) {
    type.def(name, [relation](const Size& a, py::handle b) { return compare(a, b, relation); });
  }
  type.def("__bool__", [](const Size& size) { return compare(size, py::int_(0), Py_NE); })
      .def("__neg__", [](py::handle size) { return py::int_(0) - size; })
      .def("bit_length",
           [](const Size& size) {
             if (size.trace->is_pinned(size.step)) return pinned(size).attr("bit_length")();
             return py::cast(Size{size.trace, *size.trace->record({Kind::bit_length, size.step})});
           })
      .def("__index__", &pinned)
      .def("__float__", [](const Size& size) { return py::float_(pinned(size)); })
      .def("__hash__", [](const Size& size) { return py::hash(pinned(size)); })
      .def("__repr__", [](const Size& size) { return py::repr(pinned(size)); })
      .def("__getattr__",
           [](const Size& size, const py::str& name) { return py::getattr(pinned(size), name); });
}

}  // namespace ww::python
