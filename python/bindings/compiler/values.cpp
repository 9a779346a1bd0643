#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/fragment.h"
#include "compiler/values/tile_values.h"
#include "python/bindings/compiler/module.h"

namespace ww::compiler::python {
namespace {

// Its low 64 bits, and whether it is above int64's range.
std::pair<int64_t, bool> to_integer(py::handle value) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow == 0) return {number, false};
  if (overflow < 0 || value.attr("bit_length")().cast<int>() > 64) {
    throw error("this integer does not fit in 64 bits");
  }
  return {static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(value.ptr())), true};
}

// A literal takes the type of the first operand that is not one.
Expr apply_by_name(const std::string& spelling, const py::tuple& operands) {
  const auto op = find_op(spelling, static_cast<int>(operands.size()));
  if (!op) throw error("there is no operation '{}' of {} operands", spelling, operands.size());
  std::optional<Type> other;
  for (size_t i = operands.size(); i-- > (*op == Op::select ? 1 : 0);) {
    if (py::isinstance<Expr>(operands[i])) other = operands[i].cast<Expr>().type();
  }
  if (is_shift(*op) && other && other->bits() < 32) other.reset();  // 1 << n needs room
  Exprs values;
  for (const py::handle operand : operands) {
    const bool is_condition = *op == Op::select && values.empty();
    const bool is_count = is_shift(*op) && !values.empty();
    values.push_back(to_expr(operand, is_condition || is_count ? std::nullopt : other));
  }
  return apply(*op, std::move(values));
}

// A conversion that the author asked for, so a literal need not fit.
Expr convert(py::handle value, const std::string& dtype) {
  const Type type = Type::parse(dtype);
  if (py::isinstance<py::float_>(value) && is_float(type.dtype)) {
    return float_constant(type, value.cast<double>());
  }
  if (py::isinstance<py::float_>(value)) {
    // As a float32, it would be rounded first.
    Expr exact = cast(type, float_constant(DType::float64, value.cast<double>()));
    if (exact.constant()) return exact;
  }
  return cast(type, to_expr(value));
}

py::object known_value(const Expr& expr) {
  const auto value = expr.constant();
  if (!value) return py::none();
  if (expr.type().is_bool()) return py::bool_(*value != 0);
  return expr.type() == kUInt64 ? py::int_(static_cast<uint64_t>(*value)) : py::int_(*value);
}

Space to_space(const std::string& name) {
  for (const Space space :
       {Space::global, Space::shared, Space::cluster, Space::local, Space::tmem}) {
    if (name_of(space) == name) return space;
  }
  throw error("there is no scope '{}'", name)
      .with_fix("choose 'global', 'shared', 'local' or 'tmem'");
}

Exprs coordinates_of(const Buffer& buffer, const Expr& index) {
  if (buffer->space != Space::local) throw error("{} is not in registers", buffer->name);
  const auto fragment = Fragment::of(make_tile(whole(buffer), {}, UnitDimensions::keep), {});
  if (!fragment) throw error("{}", fragment.refusal().reason);
  return fragment->coordinates(special(Special::thread_rank),
                               index + (-buffer->layout->offset[Axis::m]));
}

// The buffer and indices that an element is read from, or that an address is taken of.
std::optional<std::pair<BufferBox, Exprs>> place_of(const Expr& expr) {
  if (const auto* read = expr.as<Load>()) return {{{read->buffer}, read->indices}};
  if (const auto* place = expr.as<Address>()) return {{{place->buffer}, place->indices}};
  return std::nullopt;
}

void bind_expressions(py::module_& module) {
  py::class_<Expr>(module, "Expr")
      .def_property_readonly("dtype", [](const Expr& self) { return to_string(self.type()); })
      .def_property_readonly("reads_memory", [](const Expr& self) { return self->reads_memory; })
      .def_property_readonly("constant", &known_value)
      .def_property_readonly("float_constant",
                             [](const Expr& self) {
                               const auto* known = self.as<FloatConstant>();
                               return known != nullptr ? std::optional(known->value) : std::nullopt;
                             })
      .def_property_readonly("place", &place_of)
      .def("mentions",
           [](const Expr& self, const Expr& variable) {
             bool is_found = false;
             walk(self, [&](const Expr& node) { is_found |= node.same_as(variable); });
             return is_found;
           })
      .def("__repr__", [](const Expr& self) { return to_source(self); });

  module.def("bits_of", [](const std::string& dtype) { return Type::parse(dtype).bits(); });
  module.def("literal", [](py::handle value, const std::optional<std::string>& beside) {
    return to_expr(value, beside ? std::optional(Type::parse(*beside)) : std::nullopt);
  });
  module.def("apply", &apply_by_name);
  module.def("cast", &convert);
  module.def("reinterpret", [](py::handle value, const std::string& dtype) {
    return reinterpret(Type::parse(dtype), to_expr(value));
  });
  module.def("vector", [](const py::sequence& lanes) { return vector_of(to_exprs(lanes)); });
  module.def("extract", &extract);
  module.def("simplify", [](const Expr& expr) { return simplify(expr); });
  module.def("address_of", [](const Expr& element) {
    const auto* read = element.as<Load>();
    if (read == nullptr) throw error("only a buffer, an element or a variable has an address");
    return address(read->buffer, read->buffer->is_scalar ? Exprs{} : read->indices);
  });
  module.def("thread_rank", [] { return special(Special::thread_rank); });
  for (const auto& [name, x] :
       {std::pair("thread_index", Special::thread_x), std::pair("cta_index", Special::cta_x),
        std::pair("cta_index_in_cluster", Special::cta_in_cluster_x)}) {
    module.def(name, [first = x] {
      return Exprs{special(first), special(along(first, 1)), special(along(first, 2))};
    });
  }
  module.def("warp_rank", [] { return special(Special::warp_rank); });
  module.def("cluster_rank", [] { return special(Special::cluster_rank); });
  module.def("sm_count", [] { return special(Special::sm_count); });
  module.def("shared_base", [] { return special(Special::shared_base); });
}

void bind_buffers(py::module_& module) {
  using Box = BufferBox;
  py::class_<Region>(module, "Region").def("__repr__", [](const Region& self) {
    return to_source(self);
  });
  py::class_<Box>(module, "Buffer")
      .def(py::init([](std::string name, const std::string& dtype, const std::string& space,
                       const py::sequence& shape, std::optional<Layout> layout,
                       const py::sequence& strides, int alignment) {
        return Box{make_buffer({std::move(name), Type::parse(dtype), to_space(space),
                                to_exprs(shape), std::move(layout), to_exprs(strides), alignment})};
      }))
      .def_static("scalar",
                  [](const std::string& name, const std::string& dtype) {
                    return Box{make_scalar(name, Type::parse(dtype))};
                  })
      .def("held_by",
           [](const Box& self, Scope holders) {
             BufferNode spec = *self.buffer;
             spec.holders = holders;
             return Box{make_buffer(std::move(spec))};
           })
      .def_static("tile",
                  [](const std::string& name, const std::string& dtype, const Shape& shape,
                     Scope holders, std::optional<Layout> layout) {
                    return Box{make_buffer({.name = name,
                                            .element = Type::parse(dtype),
                                            .space = Space::local,
                                            .shape = integers(shape),
                                            .layout = std::move(layout),
                                            .holders = holders})};
                  })
      .def("laid_out", [](const Box& self,
                          int threads) { return Box{with_plain_layout(self.buffer, threads)}; })
      .def("same_as", [](const Box& self, const Box& other) { return self.buffer == other.buffer; })
      .def_property_readonly("holders", [](const Box& self) { return self.buffer->holders; })
      .def_property_readonly("name", [](const Box& self) { return self.buffer->name; })
      .def_property_readonly("dtype",
                             [](const Box& self) { return to_string(self.buffer->element); })
      .def_property_readonly("space", [](const Box& self) { return name_of(self.buffer->space); })
      .def_property_readonly("shape", [](const Box& self) { return self.buffer->shape; })
      .def_property_readonly("strides", [](const Box& self) { return self.buffer->strides; })
      .def_property_readonly("layout", [](const Box& self) { return self.buffer->layout; })
      .def_property_readonly("bytes", [](const Box& self) { return bytes_of(self.buffer); })
      .def("address",
           [](const Box& self, const py::sequence& indices) {
             return address(self.buffer, to_exprs(indices));
           })
      .def("region",
           [](const Box& self, const py::sequence& starts, const py::sequence& extents) {
             std::vector<Region::Slice> slices;
             slices.reserve(starts.size());
             for (size_t i = 0; i < starts.size(); ++i) {
               slices.push_back({to_expr(starts[i]), to_expr(extents[i])});
             }
             return make_region(self.buffer, std::move(slices));
           })
      .def("coordinates",
           [](const Box& self, py::handle index) {
             return coordinates_of(self.buffer, to_expr(index));
           })
      .def("reshaped",
           [](const Box& self, const std::string& name, const py::sequence& shape,
              const std::optional<Layout>& layout) {
             return Box{reshaped(self.buffer, name, to_exprs(shape), layout)};
           })
      .def("retyped",
           [](const Box& self, const std::string& name, const std::string& dtype) {
             return Box{retyped(self.buffer, name, Type::parse(dtype))};
           })
      .def("permuted",
           [](const Box& self, const std::string& name, const std::vector<int>& order) {
             return Box{permuted(self.buffer, name, order)};
           })
      .def("thread_part", [](const Box& self, const std::string& name, const py::sequence& shape) {
        return Box{thread_part(self.buffer, name, to_exprs(shape))};
      });
}

}  // namespace

Expr to_expr(py::handle value, std::optional<Type> other) {
  if (py::isinstance<Expr>(value)) return value.cast<Expr>();
  if (py::isinstance<py::bool_>(value)) return boolean(value.cast<bool>());
  if (py::isinstance<py::float_>(value)) {
    return literal_beside(other.value_or(kFloat32), value.cast<double>());
  }
  if (!py::isinstance<py::int_>(value)) {
    throw error("a number is needed here, not a {}",
                py::type::of(value).attr("__name__").cast<std::string>());
  }
  const auto [number, is_huge] = to_integer(value);
  if (is_huge) return constant(kUInt64, number);
  return other ? literal_beside(*other, number) : integer(number);
}

Exprs to_exprs(const py::sequence& values) {
  Exprs exprs;
  exprs.reserve(values.size());
  for (const auto& value : values) exprs.push_back(to_expr(value));
  return exprs;
}

void bind_values(py::module_& module) {
  bind_expressions(module);
  bind_buffers(module);
}

}  // namespace ww::compiler::python
