#include <map>

#include "compiler/layout/hardware.h"
#include "python/bindings/compiler/module.h"

namespace ww::compiler::python {
namespace {

using IterTuple = std::tuple<int64_t, int64_t, std::string>;
using Coordinates = std::map<std::string, int64_t>;
using SwizzleTuple = std::tuple<int, int, int, bool>;

Axis to_axis(const std::string& name) {
  for (int i = 0; i < kAxisCount; ++i) {
    if (name_of(static_cast<Axis>(i)) == name) return static_cast<Axis>(i);
  }
  throw std::invalid_argument(fmt::format("there is no axis '{}'", name));
}

Iters to_iters(const std::vector<IterTuple>& tuples) {
  Iters iters;
  for (const auto& [extent, stride, axis] : tuples) {
    iters.push_back({extent, stride, to_axis(axis)});
  }
  return iters;
}

std::vector<IterTuple> to_tuples(const Iters& iters) {
  std::vector<IterTuple> tuples;
  for (const auto& [extent, stride, axis] : iters) {
    tuples.emplace_back(extent, stride, name_of(axis));
  }
  return tuples;
}

Coordinates on_axes(const Point& point, const std::function<bool(Axis)>& is_wanted) {
  Coordinates coordinates;
  for (int i = 0; i < kAxisCount; ++i) {
    if (const auto axis = static_cast<Axis>(i); is_wanted(axis)) {
      coordinates.emplace(name_of(axis), point[axis]);
    }
  }
  return coordinates;
}

Layout make_layout(const std::vector<IterTuple>& shard, const std::vector<IterTuple>& replica,
                   const Coordinates& offset, const SwizzleTuple& swizzle) {
  Point origin;
  for (const auto& [axis, value] : offset) origin[to_axis(axis)] = value;
  return Layout::checked(to_iters(shard), to_iters(replica), origin,
                         std::make_from_tuple<Swizzle>(swizzle));
}

}  // namespace

void bind_layouts(py::module_& module) {
  py::class_<Layout>(module, "Layout")
      .def(py::init(&make_layout))
      .def_property_readonly("shard", [](const Layout& self) { return to_tuples(self.shard); })
      .def_property_readonly("replica", [](const Layout& self) { return to_tuples(self.replica); })
      .def_property_readonly("offset",
                             [](const Layout& self) {
                               return on_axes(self.offset,
                                              [&](Axis axis) { return self.offset[axis] != 0; });
                             })
      .def_property_readonly("swizzle",
                             [](const Layout& self) {
                               return SwizzleTuple(self.swizzle.base, self.swizzle.bits,
                                                   self.swizzle.shift, self.swizzle.inner);
                             })
      .def("apply",
           [](const Layout& self, int64_t index) {
             const Layout first_copy{self.shard, {}, self.offset};
             return on_axes(self.apply(index), [&](Axis axis) { return first_copy.uses(axis); });
           })
      .def("size", &Layout::size)
      .def("span",
           [](const Layout& self, const std::string& axis) { return self.span(to_axis(axis)); })
      .def("has_thread_axes", &Layout::has_thread_axes)
      .def("canonical", &Layout::canonical)
      .def("group",
           [](const Layout& self, const Shape& shape) -> py::object {
             const auto runs = self.group(shape);
             if (!runs) return py::none();
             py::list tuples;
             for (const Iters& run : *runs) tuples.append(to_tuples(run));
             return tuples;
           })
      .def("tile",
           [](const Layout& self, const Layout& outer, const Shape& outer_shape,
              const Shape& inner_shape) { return self.tile(outer, outer_shape, inner_shape); })
      .def("slice",
           [](const Layout& self, const Shape& shape,
              const std::vector<std::pair<int64_t, int64_t>>& box) {
             std::vector<Range> ranges;
             ranges.reserve(box.size());
             for (const auto& [begin, end] : box) ranges.push_back({begin, end});
             return self.slice(shape, ranges);
           })
      .def("__repr__", [](const Layout& self) { return to_string(self); });

  module.def("mma_shared_layout", &mma_shared_layout);
  module.def("row_per_thread_layout", &row_per_thread_layout);
  module.def("wgmma_accumulator_layout", &wgmma_accumulator_layout);
  module.def("wgmma_a_layout", &wgmma_a_layout);
  module.def("tmem_datapath_layout", &tmem_datapath_layout);
  module.def("tcgen05_atom_layout", &tcgen05_atom_layout);
}

}  // namespace ww::compiler::python
