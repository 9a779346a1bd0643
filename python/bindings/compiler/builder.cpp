#include <map>
#include <unordered_set>

#include "compiler/ir/draft.h"
#include "compiler/ir/ops.h"
#include "compiler/target/instruction.h"
#include "compiler/values/tile_values.h"
#include "python/bindings/compiler/module.h"

namespace ww::compiler::python {
namespace {

struct BlockBox {
  Block block;
};

// One call of a kernel or an inline function. Each of its places is made once.
class Activation {
 public:
  Activation(std::string file, std::string function, const LocationBox* caller)
      : common_{std::move(file), std::move(function), 0, 0,
                caller != nullptr ? caller->location : nullptr} {}

  const Location& at(int line, int column) {
    Location& place = places_[{line, column}];
    if (!place)
      place = std::make_shared<const Site>(
          Site{common_.file, common_.function, line, column, common_.caller});
    return place;
  }

 private:
  Site common_;
  std::map<std::pair<int, int>, Location> places_;
};

Argument to_argument(py::handle value, Type floats) {
  if (value.is_none()) return {};
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<Region>(value)) return value.cast<Region>();
  if (py::isinstance<py::list>(value)) return to_exprs(value.cast<py::sequence>());
  return py::isinstance<py::float_>(value) ? to_expr(value, floats) : to_expr(value);
}

// A float literal keeps all its digits for a tile operation that can tell them.
Type literal_type_for(const py::sequence& positional, const py::dict& named) {
  const auto tells = [](py::handle value) {
    if (!py::isinstance<Region>(value)) return false;
    const DType dtype = value.cast<const Region&>().buffer->element.dtype;
    return dtype == DType::float64 || !is_float(dtype);
  };
  bool is_told = false;
  for (const auto& value : positional) is_told |= tells(value);
  for (const auto& [name, value] : named) is_told |= tells(value);
  return is_told ? DType::float64 : DType::float32;
}

CallArguments to_arguments(const py::sequence& positional, const py::dict& named,
                           Type floats = kFloat32) {
  CallArguments given;
  for (const auto& value : positional) given.positional.push_back(to_argument(value, floats));
  for (const auto& [name, value] : named) {
    given.named.emplace_back(name.cast<std::string>(), to_argument(value, floats));
  }
  return given;
}

bool is_pure(std::string_view name) {
  static const auto kPure = [] {
    std::unordered_set<std::string_view> names;
    for (const Instruction& row : instructions()) {
      if (row.is_pure && row.name != kInlinePtx) names.insert(row.name);
    }
    return names;
  }();
  return kPure.contains(name);
}

void bind_enums(py::module_& module) {
  py::enum_<Scope>(module, "Scope")
      .value("thread", Scope::thread)
      .value("warp", Scope::warp)
      .value("warpgroup", Scope::warpgroup)
      .value("cta", Scope::cta)
      .value("cluster", Scope::cluster);
  py::enum_<ScopeId>(module, "ScopeId")
      .value("cta", ScopeId::cta)
      .value("cta_in_cluster", ScopeId::cta_in_cluster)
      .value("cluster", ScopeId::cluster)
      .value("thread", ScopeId::thread)
      .value("warpgroup", ScopeId::warpgroup)
      .value("warp", ScopeId::warp)
      .value("warp_in_warpgroup", ScopeId::warp_in_warpgroup)
      .value("thread_in_warpgroup", ScopeId::thread_in_warpgroup)
      .value("lane", ScopeId::lane);
  py::enum_<Unroll>(module, "Unroll")
      .value("unspecified", Unroll::unspecified)
      .value("never", Unroll::never)
      .value("hinted", Unroll::hinted)
      .value("expanded", Unroll::expanded)
      .value("vectorized", Unroll::vectorized);
  py::enum_<Jump>(module, "Jump")
      .value("break_loop", Jump::break_loop)
      .value("continue_loop", Jump::continue_loop)
      .value("exit_thread", Jump::exit_thread);
}

using Self = Draft;

void bind_statements(py::class_<Self>& builder) {
  builder.def("open", [](Self& self) { self.open(); })
      .def("close", [](Self& self) { return BlockBox{self.close()}; })
      .def("splice", [](Self& self, const BlockBox& box) { self.emit_all(box.block); })
      .def("present", &Self::present)
      .def("end_present", &Self::end_present)
      .def("position", &Self::position)
      .def("gap", &Self::gap, py::arg("position") = py::none())
      .def("begin_filling", &Self::begin_filling)
      .def("end_filling", &Self::end_filling)
      .def("let", [](Self& self, const std::string& name,
                     py::handle value) { return self.let(name, to_expr(value)); })
      .def("allocate", [](Self& self, const BufferBox& box) { self.allocate(box.buffer); })
      .def("view", [](Self& self, const BufferBox& box,
                      py::handle address) { self.view(box.buffer, to_expr(address)); })
      .def("alias", [](Self& self, const BufferBox& box,
                       const BufferBox& parent) { self.alias(box.buffer, parent.buffer); })
      .def("load",
           [](Self& self, const BufferBox& box, const py::sequence& indices,
              const std::optional<std::string>& dtype) {
             return load(box.buffer, to_exprs(indices),
                         dtype ? std::optional(Type::parse(*dtype)) : std::nullopt, self.location);
           })
      .def("store",
           [](Self& self, const BufferBox& box, const py::sequence& indices, py::handle value) {
             self.end_present();
             self.store(box.buffer, to_exprs(indices), to_expr(value, box.buffer->element));
           })
      .def("store_raw",
           [](Self& self, const BufferBox& box, const py::sequence& indices, const Expr& value) {
             self.end_present();
             self.store_raw(box.buffer, to_exprs(indices), value);
           })
      .def("call",
           [](Self& self, const std::string& name, const py::sequence& positional,
              const py::dict& named, const std::string& result_name) {
             if (!is_pure(name)) self.end_present();
             const Expr result = self.call(name, to_arguments(positional, named), result_name);
             return result ? std::optional(result) : std::nullopt;
           })
      .def("tile_op",
           [](Self& self, const std::string& name, Scope scope, const py::sequence& positional,
              const py::dict& named) {
             self.end_present();
             self.tile_op(name, scope,
                          to_arguments(positional, named, literal_type_for(positional, named)));
           })
      .def("branch",
           [](Self& self, py::handle condition, const BlockBox& then, const BlockBox* otherwise) {
             self.branch(to_expr(condition), then.block,
                         otherwise != nullptr ? otherwise->block : Block{});
           })
      .def_static("loop_variable",
                  [](const std::string& name, const py::sequence& bounds) {
                    return Self::loop_variable(name, to_expr(bounds[0]), to_expr(bounds[1]),
                                               to_expr(bounds[2]));
                  })
      .def("loop",
           [](Self& self, const Expr& variable, const py::sequence& bounds, Unroll unroll,
              const BlockBox& body) {
             self.loop(variable, to_expr(bounds[0]), to_expr(bounds[1]), to_expr(bounds[2]), unroll,
                       body.block);
           })
      .def("pipelined_loop",
           [](Self& self, const Expr& variable, const py::sequence& bounds, int stages,
              const BlockBox& body) {
             const auto bound = [&](size_t i) { return cast(variable.type(), to_expr(bounds[i])); };
             self.emit(For{variable, bound(0), bound(1), bound(2), {}, body.block, {}, stages});
           })
      .def("share_out",
           [](Self& self, Scope scope, const Exprs& indices, const Shape& shape,
              const BlockBox& body) {
             self.emit_all({EachLoop{scope, indices, shape, body.block}.statement(self.location)});
           })
      .def("loop_while",
           [](Self& self, py::handle condition, const BlockBox& body) {
             self.emit(While{truth(to_expr(condition)), body.block});
           })
      .def("jump", [](Self& self, Jump jump) { self.emit(jump); })
      .def("check",
           [](Self& self, py::handle condition, const std::string& message) {
             self.emit(Assert{truth(to_expr(condition)), message});
           })
      .def("role", [](Self& self, const std::string& name, int first_warp, int warps, int registers,
                      const BlockBox& body) {
        self.emit(Role{name, first_warp, warps, registers, body.block});
      });
}

void bind_kernel(py::class_<Self>& builder) {
  builder
      .def(py::init([](const std::string& name, const LocationBox& where) {
        return Self(name, where.location);
      }))
      .def_property(
          "location", [](const Self& self) { return LocationBox{self.location}; },
          [](Self& self, const LocationBox& where) { self.location = where.location; })
      .def("locate", [](Self& self, Activation& call, int line,
                        int column) { self.location = call.at(line, column); })
      .def("size", [](Self& self, const std::string& name,
                      const std::string& dtype) { return self.size(name, Type::parse(dtype)); })
      .def("scalar_parameter",
           [](Self& self, size_t position, const std::string& name, const std::string& dtype) {
             return self.scalar_parameter(position, name, Type::parse(dtype));
           })
      .def("tensor_parameter",
           [](Self& self, size_t position, const BufferBox& box, bool read_early) {
             self.tensor_parameter(position, box.buffer, read_early);
           })
      .def(
          "tensor_map",
          [](Self& self, const std::string& name, const BufferBox& tensor, const std::string& dtype,
             py::handle byte_offset, const py::sequence& extents, const py::sequence& byte_strides,
             std::vector<int> box, int swizzle_bytes, int l2_promotion_bytes, bool padded) {
            return self.tensor_map({variable(name, Type::pointer(Space::tensor_map)), tensor.buffer,
                                    Type::parse(dtype).dtype, to_expr(byte_offset),
                                    to_exprs(extents), to_exprs(byte_strides), std::move(box),
                                    swizzle_bytes, l2_promotion_bytes, padded});
          })
      .def("assert_disjoint",
           [](Self& self, const BufferBox& first, const BufferBox& second, bool or_same) {
             self.assert_disjoint({first.buffer, second.buffer, or_same});
           })
      .def("device_entry", &Self::device_entry)
      .def_property_readonly("on_device", &Self::on_device)
      .def_property_readonly("at_top_level", &Self::at_top_level)
      .def("scope_id",
           [](Self& self, ScopeId id, const py::sequence& extents) {
             return self.scope_id(id, to_exprs(extents));
           })
      .def("threads_in", &Self::threads_in)
      .def_property_readonly("cluster_size", &Self::cluster_size)
      .def("place_role", &Self::place_role)
      .def("reserve_shared", &Self::reserve_shared)
      .def("set_min_ctas_per_sm", &Self::set_min_ctas_per_sm)
      .def("set_max_registers", &Self::set_max_registers)
      .def("warn", &Self::warn)
      .def("finish", &Self::finish);
}

}  // namespace

void bind_builder(py::module_& module) {
  bind_enums(module);
  py::class_<BlockBox>(module, "Block").def("__len__", [](const BlockBox& self) {
    return self.block.size();
  });
  py::class_<Gap, GapPointer>(module, "Gap")
      .def("value_of", &Gap::value_of)
      .def("prepend", [](Gap& self, const BlockBox& box) { Draft::prepend(self, box.block); });
  py::class_<LocationBox>(module, "Location")
      .def_property_readonly("frames",
                             [](const LocationBox& self) { return frames_of(self.location); });
  py::class_<Activation>(module, "Activation")
      .def(py::init<std::string, std::string, const LocationBox*>())
      .def("at", [](Activation& self, int line, int column) {
        return LocationBox{self.at(line, column)};
      });
  py::class_<Self> builder(module, "Builder");
  bind_kernel(builder);
  bind_statements(builder);
}

}  // namespace ww::compiler::python
