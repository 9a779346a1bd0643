// The plans that an op keeps, and finding the one that suits a call. Every call of an op does that.
#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "python/bindings/runtime/call.h"
#include "python/bindings/runtime/module.h"
#include "python/bindings/runtime/sizes.h"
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

// A call in three parts: its tensors, their sizes, and an outline that has all the rest. That is
// bytes where that is quick, and else the objects.
class Key {
 public:
  Key() {
    bytes_.reserve(256);
    sizes.reserve(32);
  }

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
    values.append(value);
    return is_hashable(value);
  }

  py::tuple outline() {
    objects_.append(py::bytes(bytes_));
    return {objects_};
  }

  py::list values;             // the tensors, and the numbers for a user's function
  std::vector<int64_t> sizes;  // each tensor's shape, and then its strides

 private:
  bool add_tensor(py::handle object) {
    const std::optional<TensorArgument> tensor = read_ordinary_tensor(object);
    if (!tensor) return false;
    values.append(object);
    append(tensor->address % kLineBytes);
    append(tensor->dtype);
    append(tensor->device);
    append(torch::requires_grad(object));
    append(tensor->rank);
    sizes.insert(sizes.end(), tensor->shape.begin(), tensor->shape.begin() + tensor->rank);
    sizes.insert(sizes.end(), tensor->strides.begin(), tensor->strides.begin() + tensor->rank);
    return true;
  }

  template <typename Value>
  void append(Value value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(Value));
  }

  std::string bytes_;
  py::list objects_;
};

// An object, in whose tuples there may be Sizes.
class Pattern {
 public:
  Pattern(py::handle value, const Trace& trace) {
    if (py::isinstance<Size>(value)) {
      const auto& size = value.cast<const Size&>();
      if (size.trace.get() == &trace) {
        step_ = size.step;
      } else {  // a cache has kept it from another plan
        constant_ = py::int_(size.trace->pin(size.step));
      }
      return;
    }
    if (PyTuple_CheckExact(value.ptr())) {
      for (const py::handle part : value) parts_.emplace_back(part, trace);
    }
    if (std::ranges::all_of(parts_, [](const Pattern& part) { return bool(part.constant_); })) {
      constant_ = parts_.empty() ? py::reinterpret_borrow<py::object>(value) : filled({});
      parts_.clear();
    }
  }

  py::object filled(std::span<const int64_t> values) const {
    if (constant_) return constant_;
    if (parts_.empty()) return py::int_(values[step_]);
    py::tuple whole(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      PyTuple_SET_ITEM(whole.ptr(), i, parts_[i].filled(values).release().ptr());
    }
    return whole;
  }

 private:
  py::object constant_;
  int step_ = 0;
  std::vector<Pattern> parts_;
};

struct Plan {
  std::vector<Step> steps;
  py::object runner;
  Pattern constants;
};

// The plans of one outline. Those whose traces start alike lie together, and are tried together.
class Family {
 public:
  // The plan whose tests the sizes pass, and its constants for them.
  std::pair<py::object, py::object> find(const std::vector<int64_t>& sizes) {
    uint64_t hash = 0;
    for (const int64_t size : sizes) hash = (hash + size) * 0x9e3779b97f4a7c15;
    Recent& recent = recent_[(hash >> 32) % recent_.size()];
    if (recent.plan && recent.sizes == sizes) return {recent.plan->runner, recent.constants};

    std::vector<int64_t> values(most_steps_);
    const std::shared_ptr<const Plan> plan = first_to_pass(sizes, values);
    if (!plan) return {};
    const py::object constants = plan->constants.filled(values);
    const Recent replaced = std::exchange(recent, {sizes, plan, constants});
    return {plan->runner, constants};
  }

  void add(const std::shared_ptr<const Plan>& plan) {
    const auto is_before = [&](const Member& each) { return each.plan->steps < plan->steps; };
    const auto place = members_.insert(std::ranges::partition_point(members_, is_before), {plan});
    most_steps_ = std::max(most_steps_, plan->steps.size());
    compare_with_previous(place);
    compare_with_previous(place + 1);
  }

  void remove(const std::shared_ptr<const Plan>& plan) {
    for (Recent& each : recent_) {
      if (each.plan == plan) each = {};
    }
    compare_with_previous(members_.erase(std::ranges::find(members_, plan, &Member::plan)));
  }

  bool empty() const { return members_.empty(); }

 private:
  struct Member {
    std::shared_ptr<const Plan> plan;
    size_t shared = 0;  // how many of its first steps the one before has too
  };

  // A warm call is spared the replay, which takes a twentieth of its time.
  struct Recent {
    std::vector<int64_t> sizes;
    std::shared_ptr<const Plan> plan;
    py::object constants;
  };

  std::shared_ptr<const Plan> first_to_pass(std::span<const int64_t> sizes,
                                            std::span<int64_t> values) const {
    size_t passed = 0;
    for (const auto& [plan, shared] : members_) {
      if (shared > passed) continue;  // it has the step that failed
      passed = replay(plan->steps, shared, sizes, values);
      if (passed == plan->steps.size()) return plan;
    }
    return nullptr;
  }

  void compare_with_previous(std::vector<Member>::iterator member) {
    if (member == members_.end()) return;
    const std::vector<Step>& steps = member->plan->steps;
    member->shared = member == members_.begin()
                         ? 0
                         : std::ranges::mismatch(steps, member[-1].plan->steps).in1 - steps.begin();
  }

  std::vector<Member> members_;
  size_t most_steps_ = 0;
  std::array<Recent, 32> recent_;
};

// The GIL guards it. Freeing an object may run any code, so nothing is freed in mid-change.
class Plans {
 public:
  Plans(py::dict declared, size_t most) : declared_(std::move(declared)), most_(most) {}

  py::tuple find(const py::tuple& args, const py::dict& options) const {
    Key key;
    bool has_key = true;
    for (const py::handle value : args) has_key = has_key && key.add(value);
    for (const auto [name, value] : options) {
      has_key = has_key && key.add(name, value, PyDict_Contains(declared_.ptr(), name.ptr()) == 1);
    }
    if (!has_key) return py::make_tuple(py::none(), py::none());

    const py::tuple outline = key.outline();
    if (const py::object family = family_of(outline)) {
      auto* const plans = static_cast<Family*>(PyCapsule_GetPointer(family.ptr(), nullptr));
      if (const auto [runner, constants] = plans->find(key.sizes); runner) {
        PyList_SetSlice(key.values.ptr(), PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, constants.ptr());
        return py::make_tuple(runner, key.values);
      }
    }
    return py::make_tuple(py::none(),
                          py::make_tuple(outline, std::make_shared<Trace>(std::move(key.sizes))));
  }

  py::list keep(const py::tuple& lack, const py::object& runner, const py::list& constants) {
    const py::object outline = lack[0];
    auto& trace = lack[1].cast<Trace&>();
    const Pattern pattern(py::tuple(constants), trace);
    const auto plan = std::make_shared<Plan>(Plan{trace.finish(), runner, pattern});
    const py::capsule fresh(new Family, [](void* family) { delete static_cast<Family*>(family); });
    const py::capsule family = families_.attr("setdefault")(outline, fresh);
    family.get_pointer<Family>()->add(plan);
    by_age_.push_back({outline, family, plan});
    if (by_age_.size() > most_) drop_oldest();
    return pattern.filled(trace.values());
  }

  void clear() {
    while (!by_age_.empty()) drop_oldest();
  }

  size_t size() const { return by_age_.size(); }

 private:
  struct Kept {
    py::object outline;
    py::capsule family;
    std::shared_ptr<const Plan> plan;
  };

  py::object family_of(py::handle outline) const {
    PyObject* const family = PyDict_GetItemWithError(families_.ptr(), outline.ptr());
    if (family == nullptr && PyErr_Occurred() != nullptr) throw py::error_already_set();
    return py::reinterpret_borrow<py::object>(family);
  }

  void drop_oldest() {
    const Kept oldest = std::move(by_age_.front());
    by_age_.pop_front();
    auto* const family = oldest.family.get_pointer<Family>();
    family->remove(oldest.plan);
    if (family->empty()) families_.attr("pop")(oldest.outline, py::none());
  }

  py::dict declared_;
  size_t most_;
  py::dict families_;  // by outline
  std::deque<Kept> by_age_;
};

}  // namespace

void define_plans(py::module_& module) {
  py::class_<Plans>(module, "Plans")
      .def(py::init<py::dict, size_t>(), "declared"_a, "most"_a)
      .def("find", &Plans::find)
      .def("keep", &Plans::keep)
      .def("clear", &Plans::clear)
      .def("__len__", &Plans::size);
}

}  // namespace ww::python
