#include "runtime/artifact/bind.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace ww {
namespace {

using Fault = Evaluated::Fault;

constexpr std::array<int64_t, 3> kMaxGrid{0x7fffffff, 65535, 65535};
constexpr int64_t kMaxTensorMapExtent = int64_t{1} << 32;
constexpr int64_t kTensorMapStrideLimit = int64_t{1} << 40;

std::string device_name(int device) {
  return device == kCpu ? "the CPU" : fmt::format("GPU {}", device);
}

template <typename Range>
std::string as_tuple(const Range& items) {
  return fmt::format("({}{})", fmt::join(items, ", "), std::size(items) == 1 ? "," : "");
}

std::span<const int64_t> shape_of(const TensorArgument& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

std::span<const int64_t> strides_of(const TensorArgument& tensor) {
  return std::span(tensor.strides).first(tensor.rank);
}

bool is_empty(const TensorArgument& tensor) { return std::ranges::count(shape_of(tensor), 0) > 0; }

// Libraries leave any number in a stride that no index ever multiplies.
bool stride_matters(const TensorArgument& tensor, int dimension) {
  return tensor.shape[dimension] > 1 && !is_empty(tensor);
}

// From the first element to the end of the last, over the dimensions from `first` on.
int64_t elements_spanned(const TensorArgument& tensor, int first = 0) {
  if (is_empty(tensor)) return 0;
  int64_t last = 0;
  for (int d = first; d < tensor.rank; ++d) last += (tensor.shape[d] - 1) * tensor.strides[d];
  return last + 1;
}

// A value for a stride that does not matter, chosen to meet what kernels ask of strides: rows are
// aligned and do not overlap, and the last dimension is contiguous.
int64_t plausible_stride(const TensorArgument& tensor, int dimension, int alignment) {
  if (dimension == tensor.rank - 1) return 1;
  const int64_t unit = std::max(alignment, kTmaAlignment) * int64_t{8} / bits_of(tensor.dtype);
  const int64_t row =
      std::max(elements_spanned(tensor, dimension + 1), tensor.shape[dimension + 1]);
  return (row + unit - 1) / unit * unit;
}

std::string to_string(Scalar scalar) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, scalar);
}

class Binder {
 public:
  Binder(const Artifact& artifact, std::span<const Argument> arguments, int sm_count)
      : artifact_(artifact),
        arguments_(arguments),
        sm_count_(sm_count),
        symbols_(artifact.symbols.size()),
        sources_(artifact.symbols.size()) {}

  Launch run() {
    for_each_parameter([&](int i, const auto& kind) { take_symbols(i, kind); });
    for_each_parameter([&](int i, const auto& kind) { fill_idle_strides(i, kind); });
    for_each_parameter([&](int i, const auto& kind) { check(i, kind); });
    for (const Requirement& requirement : artifact_.requirements) check(requirement);

    Launch launch{.grid = grid()};
    launch.arguments.reserve(artifact_.arguments.size());
    for (const EntryArgument& argument : artifact_.arguments) {
      std::visit([&](const auto& kind) { launch.arguments.emplace_back(pass(kind)); }, argument);
    }
    launch.tensors.reserve(arguments_.size());
    for (int i = 0; std::cmp_less(i, arguments_.size()); ++i) {
      if (const auto* tensor = std::get_if<TensorArgument>(&arguments_[i])) {
        const uint64_t bits = elements_spanned(*tensor) * bits_of(tensor->dtype);
        launch.tensors.push_back({i, tensor->address, (bits + 7) / 8});
      }
    }
    return launch;
  }

 private:
  // Where a symbol took its value.
  struct Source {
    int parameter = -1;
    const char* part = nullptr;  // "shape" or "strides"; null for a scalar
    int dimension = 0;
  };

  template <typename Visit>
  void for_each_parameter(Visit visit) const {
    for (int i = 0; std::cmp_less(i, arguments_.size()); ++i) {
      std::visit([&](const auto& kind) { visit(i, kind); }, artifact_.parameters[i].kind);
    }
  }

  const TensorArgument& tensor_at(int i) const { return std::get<TensorArgument>(arguments_[i]); }
  Scalar scalar_at(int i) const { return std::get<Scalar>(arguments_[i]); }

  // Giving symbols their values.

  void take_symbols(int i, const ScalarParameter& parameter) {
    const auto* scalar = std::get_if<Scalar>(&arguments_[i]);
    if (scalar == nullptr)
      refuse(i, "is a tensor, but needs a {} scalar", name_of(parameter.dtype));
    if (!encode_scalar(*scalar, parameter.dtype)) {
      const bool fractional = !is_float(parameter.dtype) && std::holds_alternative<double>(*scalar);
      refuse(i, "is {}{}, but needs a value that {} can hold", fractional ? "the float " : "",
             to_string(*scalar), name_of(parameter.dtype));
    }
    if (parameter.symbol < 0) return;
    if (sources_[parameter.symbol].parameter < 0) {
      sources_[parameter.symbol] = {i};
      symbols_[parameter.symbol] = as_integer(*scalar);
    }
  }

  void take_symbols(int i, const TensorParameter& parameter) {
    const auto* tensor = std::get_if<TensorArgument>(&arguments_[i]);
    if (tensor == nullptr) refuse(i, "is {}, but needs a tensor", to_string(scalar_at(i)));
    if (tensor->dtype != parameter.dtype) {
      refuse(i, "has dtype {}, but needs {}", name_of(tensor->dtype), name_of(parameter.dtype));
    }
    if (std::cmp_not_equal(tensor->rank, parameter.shape.size())) {
      refuse(i, "has shape {}, but needs one of rank {}: {}", as_tuple(shape_of(*tensor)),
             parameter.shape.size(), print(parameter.shape));
    }
    for (int d = 0; d < tensor->rank; ++d) {
      if (tensor->shape[d] < 0) refuse(i, "has a negative extent, {}", tensor->shape[d]);
      take(parameter.shape[d], tensor->shape[d], {i, "shape", d});
    }
    // After the shape, so that a transposed tensor is refused for its strides.
    for (int d = 0; d < tensor->rank; ++d) {
      if (!stride_matters(*tensor, d)) continue;
      if (tensor->strides[d] < 0) {
        refuse(i, "has strides {}, but needs none to be negative; pass a contiguous copy",
               as_tuple(strides_of(*tensor)));
      }
      take(parameter.strides[d], tensor->strides[d], {i, "strides", d});
    }
  }

  static void fill_idle_strides(int /*i*/, const ScalarParameter& /*parameter*/) {}

  void fill_idle_strides(int i, const TensorParameter& parameter) {
    const TensorArgument& tensor = tensor_at(i);
    for (int d = 0; d < tensor.rank; ++d) {
      if (stride_matters(tensor, d)) continue;
      take(parameter.strides[d], plausible_stride(tensor, d, parameter.alignment),
           {i, "strides", d});
    }
  }

  void take(const Formula& formula, int64_t value, Source source) {
    const std::optional<int> index = as_symbol(formula);
    if (!index || sources_[*index].parameter >= 0) return;
    const Symbol& symbol = artifact_.symbols[*index];
    if (!encode_scalar(value, symbol.dtype)) {
      refuse(source.parameter, "has {}[{}] = {}, but {} needs a value that {} can hold",
             source.part, source.dimension, value, symbol.name, name_of(symbol.dtype));
    }
    sources_[*index] = source;
    symbols_[*index] = {value};
  }

  // A large uint64 can be passed on, but no formula can use it.
  static Evaluated as_integer(Scalar scalar) {
    if (const auto* value = std::get_if<int64_t>(&scalar)) return {*value};
    const uint64_t value = std::get<uint64_t>(scalar);
    return {static_cast<int64_t>(value),
            std::in_range<int64_t>(value) ? Fault::none : Fault::overflow};
  }

  // Checking the call against them.

  void check(int i, const ScalarParameter& parameter) const {
    if (parameter.symbol < 0) return;
    if (as_integer(scalar_at(i)).value != symbols_[parameter.symbol].value) {
      refuse(i, "is {}, but needs to equal {}", to_string(scalar_at(i)), explain(parameter.symbol));
    }
  }

  void check(int i, const TensorParameter& parameter) const {
    const TensorArgument& tensor = tensor_at(i);
    for (int d = 0; d < tensor.rank; ++d) {
      if (value_of(parameter.shape[d]) == tensor.shape[d]) continue;
      refuse(i, "has shape {}, but needs {}{}", as_tuple(shape_of(tensor)), print(parameter.shape),
             where(parameter.shape[d]));
    }
    if (is_empty(tensor)) return;

    for (int d = 0; d < tensor.rank; ++d) {
      if (!stride_matters(tensor, d)) continue;
      if (value_of(parameter.strides[d]) != tensor.strides[d]) {
        refuse(i, "has strides {}, but needs {}{}; pass a copy with that layout",
               as_tuple(strides_of(tensor)), print(parameter.strides), where(parameter.strides[d]));
      }
      if (parameter.written && tensor.strides[d] == 0) {
        refuse(i, "has strides {}, but the kernel writes it and needs its elements to be distinct",
               as_tuple(strides_of(tensor)));
      }
    }
    if (tensor.address == 0) refuse(i, "has no memory behind it");
    if (const uint64_t excess = tensor.address & (parameter.alignment - 1); excess != 0) {
      refuse(i, "starts {} bytes past a multiple of {}, but needs to be aligned to it; pass a copy",
             excess, parameter.alignment);
    }
    if (parameter.written && tensor.read_only) refuse(i, "is read-only, but the kernel writes it");
  }

  void check(const Requirement& requirement) const {
    if (value_of(requirement.holds) != 0) return;
    fail("the call does not meet the requirement {}{}", requirement.text, where(requirement.holds));
  }

  // Working out the launch.

  std::array<uint32_t, 3> grid() const {
    std::array<int64_t, 3> extents{};
    std::ranges::transform(artifact_.grid, extents.begin(),
                           [&](const Formula& extent) { return value_of(extent); });
    const bool nothing_to_run = std::ranges::count(extents, 0) > 0;

    std::array<uint32_t, 3> grid{};
    for (int axis = 0; axis < 3; ++axis) {
      const Formula& formula = artifact_.grid[axis];
      const int64_t extent = extents[axis];
      if (!nothing_to_run && (extent < 0 || extent > kMaxGrid[axis])) {
        fail("the grid has {} CTAs along {}, but needs 0 to {}; that is {}{}", extent, "xyz"[axis],
             kMaxGrid[axis], print(formula), where(formula));
      }
      if (!nothing_to_run && extent % artifact_.cluster[axis] != 0) {
        fail(
            "the grid has {} CTAs along {}, but needs a multiple of the cluster's {}; that is {}{}",
            extent, "xyz"[axis], artifact_.cluster[axis], print(formula), where(formula));
      }
      grid[axis] = static_cast<uint32_t>(std::clamp<int64_t>(extent, 0, kMaxGrid[axis]));
    }
    return grid;
  }

  uint64_t pass(const PassedArgument& argument) const {
    const int i = argument.parameter;
    const auto* scalar = std::get_if<ScalarParameter>(&artifact_.parameters[i].kind);
    return scalar != nullptr ? encode_scalar(scalar_at(i), scalar->dtype).value()
                             : tensor_at(i).address;
  }

  uint64_t pass(const ComputedArgument& argument) const {
    const int64_t value = value_of(argument.value);
    if (const auto bits = encode_scalar(value, argument.dtype)) return *bits;
    fail("{} is {}, but needs a value that {} can hold; it is {}{}", argument.name, value,
         name_of(argument.dtype), print(argument.value), where(argument.value));
  }

  TensorMap pass(const TensorMapRecipe& recipe) const {
    const int i = recipe.parameter;
    const TensorArgument& tensor = tensor_at(i);
    if (is_empty(tensor)) return {.dtype = recipe.dtype};

    TensorMap map{.address = tensor.address + value_of(recipe.byte_offset),
                  .dtype = recipe.dtype,
                  .rank = static_cast<int>(recipe.extents.size()),
                  .swizzle_bytes = recipe.swizzle_bytes,
                  .l2_promotion_bytes = recipe.l2_promotion_bytes,
                  .padded = recipe.padded};
    for (int d = 0; d < map.rank; ++d) {
      const int64_t extent = value_of(recipe.extents[d]);
      if (extent == 0) return {.dtype = recipe.dtype};
      if (extent < 0 || extent > kMaxTensorMapExtent) {
        refuse(i, "has an extent of {}, but TMA needs 1 to {}", extent, kMaxTensorMapExtent);
      }
      map.extents[d] = extent;
      map.box[d] = recipe.box[d];
    }
    if (const uint64_t step = recipe.padded ? kPaddedTmaRow : 2;
        bits_of(recipe.dtype) == 4 && map.extents[0] % step != 0) {
      refuse(i, "has rows of {} four-bit elements, but TMA needs a multiple of {}", map.extents[0],
             step);
    }
    const int alignment = recipe.padded ? kPaddedTmaAlignment : kTmaAlignment;
    // NumPy promises 16 bytes, and the simulator keeps only that much of a host address.
    const int base_alignment = tensor.device == kCpu ? kTmaAlignment : alignment;
    if (const uint64_t excess = map.address % base_alignment; excess != 0) {
      refuse(i, "starts {} bytes past a multiple of {}, but TMA needs it aligned; pass a copy",
             excess, base_alignment);
    }
    map.byte_strides[0] = (bits_of(recipe.dtype) + 7) / 8;
    for (int d = 1; d < map.rank; ++d) {
      map.byte_strides[d] =
          tensor_map_stride(i, recipe.byte_strides[d - 1], map.extents[d], alignment);
    }
    return map;
  }

  uint64_t tensor_map_stride(int i, const Formula& formula, uint64_t extent, int alignment) const {
    const int64_t stride = value_of(formula);
    if (stride >= 0 && stride < kTensorMapStrideLimit && stride % alignment == 0) return stride;
    if (extent == 1) return alignment;  // never used, but the driver checks it
    refuse(i, "has rows {} bytes apart, but TMA needs a multiple of {} below 2^40; pad the rows",
           stride, alignment);
  }

  int64_t value_of(const Formula& formula) const {
    const auto [value, fault] = evaluate(formula, symbols_, sm_count_);
    if (fault == Fault::none) return value;
    fail("{} {}{}", print(formula),
         fault == Fault::overflow           ? "does not fit in 64 bits"
         : fault == Fault::division_by_zero ? "divides by zero"
                                            : "shifts by a negative count",
         where(formula));
  }

  // Saying what is wrong.

  std::string print(const Formula& formula) const {
    std::vector<std::string> names(artifact_.symbols.size());
    std::ranges::transform(artifact_.symbols, names.begin(), &Symbol::name);
    return ww::to_string(formula, names);
  }

  std::string print(const std::vector<Formula>& formulas) const {
    std::vector<std::string> texts(formulas.size());
    std::ranges::transform(formulas, texts.begin(), [&](const Formula& f) { return print(f); });
    return as_tuple(texts);
  }

  // "K = 64 from A.shape[1]"
  std::string explain(int symbol) const {
    const std::string& name = artifact_.symbols[symbol].name;
    const auto [i, part, dimension] = sources_[symbol];
    const std::string& parameter = artifact_.parameters[i].name;
    if (part == nullptr) return fmt::format("{} = {}", parameter, to_string(scalar_at(i)));
    return fmt::format("{} = {} from {}.{}[{}]", name, symbols_[symbol].value, parameter, part,
                       dimension);
  }

  // ", where ..." for each symbol in the formula; empty if it has none.
  std::string where(const Formula& formula) const {
    std::vector<std::string> facts;
    for (int symbol = 0; std::cmp_less(symbol, symbols_.size()); ++symbol) {
      const Formula::Step use{Formula::Op::symbol, symbol};
      if (std::ranges::count(formula.steps, use) > 0) facts.push_back(explain(symbol));
    }
    return facts.empty() ? "" : fmt::format(", where {}", fmt::join(facts, " and "));
  }

  template <typename... Values>
  [[noreturn]] void refuse(int i, fmt::format_string<const Values&...> complaint,
                           const Values&... values) const {
    throw ArgumentError(artifact_, i, fmt::format(complaint, values...));
  }

  template <typename... Values>
  [[noreturn]] void fail(fmt::format_string<const Values&...> message,
                         const Values&... values) const {
    throw ArgumentError(artifact_.entry + ": " + fmt::format(message, values...));
  }

  const Artifact& artifact_;
  std::span<const Argument> arguments_;
  int sm_count_;
  std::vector<Evaluated> symbols_;
  std::vector<Source> sources_;
};

}  // namespace

ArgumentError::ArgumentError(const Artifact& artifact, size_t parameter, std::string_view complaint)
    : std::runtime_error(fmt::format("{}: {} {}", artifact.entry,
                                     artifact.parameters[parameter].name, complaint)) {}

void check_argument_count(const Artifact& artifact, size_t count) {
  const size_t needed = artifact.parameters.size();
  if (count == needed) return;
  std::vector<std::string> names(needed);
  std::ranges::transform(artifact.parameters, names.begin(), &Parameter::name);
  throw ArgumentError(fmt::format("{}: got {} argument{}, but needs {}: ({})", artifact.entry,
                                  count, count == 1 ? "" : "s", needed, fmt::join(names, ", ")));
}

int device_of(const Artifact& artifact, std::span<const Argument> arguments) {
  check_argument_count(artifact, arguments.size());
  std::optional<size_t> first;
  int device = kCpu;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<TensorArgument>(&arguments[i]);
    if (tensor == nullptr) continue;
    if (!first) {
      first = i;
      device = tensor->device;
    } else if (tensor->device != device) {
      throw ArgumentError(
          artifact, i,
          fmt::format("is on {}, but needs to be with {}, on {}", device_name(tensor->device),
                      artifact.parameters[*first].name, device_name(device)));
    }
  }
  return device;
}

Launch bind(const Artifact& artifact, std::span<const Argument> arguments, int sm_count) {
  device_of(artifact, arguments);
  return Binder(artifact, arguments, sm_count).run();
}

Launch bind_on_cpu(const Artifact& artifact, std::span<const Argument> arguments, int sm_count) {
  Launch launch = ww::bind(artifact, arguments, sm_count);
  if (const int device = device_of(artifact, arguments); device != kCpu) {
    throw ArgumentError(artifact, launch.tensors[0].parameter,
                        fmt::format("is on GPU {}, but needs to be on the CPU", device));
  }
  for (const Argument& argument : arguments) {
    Arrangement& arrangement = launch.arrangements.emplace_back();
    const auto* tensor = std::get_if<TensorArgument>(&argument);
    for (int d = 0; tensor != nullptr && d < tensor->rank; ++d) {
      arrangement.shape.push_back(tensor->shape[d]);
      arrangement.digits.push_back({tensor->shape[d], tensor->strides[d]});
    }
  }
  return launch;
}

}  // namespace ww
