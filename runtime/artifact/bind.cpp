#include "runtime/artifact/bind.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/artifact/footprint.h"
#include "runtime/artifact/sizes.h"
#include "runtime/artifact/tensor_map.h"

namespace ww {
namespace {

constexpr std::array<int64_t, 3> kMaxGrid{0x7fffffff, 65535, 65535};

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

// Libraries leave any number in a stride that no index ever multiplies.
bool stride_matters(const TensorArgument& tensor, int dimension) {
  return tensor.shape[dimension] > 1 && !tensor.is_empty();
}

// From the first element to the end of the last, over the dimensions from `first` on.
int64_t elements_spanned(const TensorArgument& tensor, int first = 0) {
  if (tensor.is_empty()) return 0;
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
      : artifact_(artifact), arguments_(arguments), sizes_(artifact, sm_count) {}

  Launch run(const JointRequirements* joint = nullptr) {
    for (int i = 0; std::cmp_less(i, arguments_.size()); ++i) {
      std::visit([&](const auto& kind) { take_sizes(i, kind); }, artifact_.parameters[i].kind);
    }
    for_each_tensor([&](int i, const TensorParameter& kind) { fill_idle_strides(i, kind); });
    for_each_tensor([&](int i, const TensorParameter& kind) { check(i, kind); });
    if (joint == nullptr || !sizes_.meet(*joint)) {
      for (const Requirement& requirement : artifact_.requirements) check(requirement);
    }
    for (const Disjoint& pair : artifact_.disjoint) check(pair);

    Launch launch{.grid = grid()};
    launch.arguments.reserve(artifact_.arguments.size());
    for (const EntryArgument& argument : artifact_.arguments) {
      std::visit([&](const auto& kind) { launch.arguments.emplace_back(pass(kind)); }, argument);
    }
    launch.tensors.reserve(arguments_.size());
    for_each_tensor([&](int i, const TensorParameter& kind) {
      const uint64_t bits = elements_spanned(tensor_at(i)) * bits_of(kind.dtype);
      launch.tensors.push_back({i, tensor_at(i).address, (bits + 7) / 8});
    });
    return launch;
  }

 private:
  template <typename Visit>
  void for_each_tensor(Visit visit) const {
    for (int i = 0; std::cmp_less(i, arguments_.size()); ++i) {
      const auto* tensor = std::get_if<TensorParameter>(&artifact_.parameters[i].kind);
      if (tensor != nullptr) visit(i, *tensor);
    }
  }

  const TensorArgument& tensor_at(int i) const { return std::get<TensorArgument>(arguments_[i]); }
  Scalar scalar_at(int i) const { return std::get<Scalar>(arguments_[i]); }

  // Giving symbols their values.

  void take_sizes(int i, const ScalarParameter& parameter) {
    const auto* scalar = std::get_if<Scalar>(&arguments_[i]);
    if (scalar == nullptr)
      refuse(i, "is a tensor, but needs a {} scalar", name_of(parameter.dtype));
    if (!encode_scalar(*scalar, parameter.dtype)) {
      const bool fractional = !is_float(parameter.dtype) && std::holds_alternative<double>(*scalar);
      refuse(i, "is {}{}, but needs a value that {} can hold", fractional ? "the float " : "",
             to_string(*scalar), name_of(parameter.dtype));
    }
    if (parameter.symbol >= 0) sizes_.offer(parameter.symbol, *scalar, i);
  }

  void take_sizes(int i, const TensorParameter& parameter) {
    const auto* tensor = std::get_if<TensorArgument>(&arguments_[i]);
    if (tensor == nullptr) refuse(i, "is {}, but needs a tensor", to_string(scalar_at(i)));
    if (tensor->dtype != parameter.dtype) {
      refuse(i, "has dtype {}, but needs {}", name_of(tensor->dtype), name_of(parameter.dtype));
    }
    if (std::cmp_not_equal(tensor->rank, parameter.shape.size())) {
      refuse(i, "has shape {}, but needs one of rank {}: {}", as_tuple(shape_of(*tensor)),
             parameter.shape.size(), tuple_of(parameter.shape));
    }
    for (int d = 0; d < tensor->rank; ++d) {
      if (tensor->shape[d] < 0) refuse(i, "has a negative extent, {}", tensor->shape[d]);
      sizes_.offer(parameter.shape[d], tensor->shape[d], {i, "shape", d});
    }
    for (int d = 0; bits_of(tensor->dtype) == 4 && !tensor->is_empty() && d < tensor->rank; ++d) {
      const int64_t even = tensor->strides[d] == 1 ? tensor->shape[d] : tensor->strides[d];
      if (even % 2 != 0 && tensor->shape[d] > 1) {
        refuse(i, "has 4-bit elements, so its rows need to be whole bytes");
      }
    }
    // After the shape, so that a transposed tensor is refused for its strides.
    for (int d = 0; d < tensor->rank; ++d) {
      if (!stride_matters(*tensor, d)) continue;
      if (tensor->strides[d] < 0) {
        refuse(i, "has strides {}, but needs none to be negative; pass a contiguous copy",
               as_tuple(strides_of(*tensor)));
      }
      sizes_.offer(parameter.strides[d], tensor->strides[d], {i, "strides", d});
    }
  }

  // Last, so that a stride that matters is the one to set a symbol.
  void fill_idle_strides(int i, const TensorParameter& parameter) {
    const TensorArgument& tensor = tensor_at(i);
    for (int d = 0; d < tensor.rank; ++d) {
      if (stride_matters(tensor, d)) continue;
      sizes_.offer(parameter.strides[d], plausible_stride(tensor, d, parameter.alignment),
                   {i, "strides", d});
    }
  }

  // Checking the call against them.

  void check(int i, const TensorParameter& parameter) const {
    const TensorArgument& tensor = tensor_at(i);
    for (int d = 0; d < tensor.rank; ++d) {
      if (sizes_.value_of(parameter.shape[d]) == tensor.shape[d]) continue;
      refuse(i, "has shape {}, but needs {}{}", as_tuple(shape_of(tensor)),
             tuple_of(parameter.shape), sizes_.where(parameter.shape[d]));
    }
    if (tensor.is_empty()) return;

    for (int d = 0; d < tensor.rank; ++d) {
      if (!stride_matters(tensor, d)) continue;
      if (sizes_.value_of(parameter.strides[d]) != tensor.strides[d]) {
        refuse(i, "has strides {}, but needs {}{}; pass a copy with that layout",
               as_tuple(strides_of(tensor)), tuple_of(parameter.strides),
               sizes_.where(parameter.strides[d]));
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
    if (sizes_.value_of(requirement.holds) != 0) return;
    fail("the call does not meet the requirement {}{}", requirement.text,
         sizes_.where(requirement.holds));
  }

  void check(const Disjoint& pair) const {
    const TensorArgument& first = tensor_at(pair.first);
    const TensorArgument& second = tensor_at(pair.second);
    if ((pair.or_same && coincide(first, second)) || !overlap(first, second)) return;
    refuse(pair.first, "overlaps {}, but needs to {}; pass a copy of one",
           artifact_.parameters[pair.second].name,
           pair.or_same ? "be the very same tensor or to lie apart from it" : "lie apart from it");
  }

  // Working out the launch.

  std::array<uint32_t, 3> grid() const {
    std::array<int64_t, 3> extents{};
    std::ranges::transform(artifact_.grid, extents.begin(),
                           [&](const Formula& extent) { return sizes_.value_of(extent); });
    const bool nothing_to_run = std::ranges::count(extents, 0) > 0;

    std::array<uint32_t, 3> grid{};
    for (int axis = 0; axis < 3; ++axis) {
      const Formula& formula = artifact_.grid[axis];
      const int64_t extent = extents[axis];
      if (!nothing_to_run && (extent < 0 || extent > kMaxGrid[axis])) {
        fail("the grid has {} CTAs along {}, but needs 0 to {}; that is {}", extent, "xyz"[axis],
             kMaxGrid[axis], derivation_of(formula));
      }
      if (!nothing_to_run && extent % artifact_.cluster[axis] != 0) {
        fail("the grid has {} CTAs along {}, but needs a multiple of the cluster's {}; that is {}",
             extent, "xyz"[axis], artifact_.cluster[axis], derivation_of(formula));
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
    const int64_t value = sizes_.value_of(argument.value);
    if (const auto bits = encode_scalar(value, argument.dtype)) return *bits;
    fail("{} is {}, but needs a value that {} can hold; it is {}", argument.name, value,
         name_of(argument.dtype), derivation_of(argument.value));
  }

  TensorMap pass(const TensorMapRecipe& recipe) const {
    return make_tensor_map(artifact_, recipe, tensor_at(recipe.parameter), sizes_);
  }

  StructBytes pass(const StructArgument& argument) const {
    StructBytes bytes(argument.bytes);
    for (const StructArgument::Field& field : argument.fields) {
      const uint64_t bits = std::visit([&](const auto& kind) { return pass(kind); }, field.value);
      std::memcpy(&bytes[field.offset], &bits, bytes_of(artifact_, field));
    }
    return bytes;
  }

  // Saying what is wrong.

  std::string tuple_of(const std::vector<Formula>& formulas) const {
    std::vector<std::string> texts;
    texts.reserve(formulas.size());
    for (const Formula& formula : formulas) texts.push_back(sizes_.text_of(formula));
    return as_tuple(texts);
  }

  std::string derivation_of(const Formula& formula) const {
    return sizes_.text_of(formula) + sizes_.where(formula);
  }

  template <typename... Values>
  [[noreturn]] void refuse(int i, fmt::format_string<const Values&...> complaint,
                           const Values&... values) const {
    throw ArgumentError(artifact_, i, fmt::format(complaint, values...));
  }

  template <typename... Values>
  [[noreturn]] void fail(fmt::format_string<const Values&...> message,
                         const Values&... values) const {
    throw ArgumentError(artifact_, fmt::format(message, values...));
  }

  const Artifact& artifact_;
  std::span<const Argument> arguments_;
  Sizes sizes_;
};

}  // namespace

ArgumentError::ArgumentError(const Artifact& artifact, std::string_view problem)
    : std::runtime_error(fmt::format("{}: {}", artifact.entry, problem)) {}

ArgumentError::ArgumentError(const Artifact& artifact, size_t parameter, std::string_view complaint)
    : ArgumentError(artifact,
                    fmt::format("{} {}", artifact.parameters[parameter].name, complaint)) {}

void check_argument_count(const Artifact& artifact, size_t count) {
  const size_t needed = artifact.parameters.size();
  if (count == needed) return;
  std::vector<std::string> names(needed);
  std::ranges::transform(artifact.parameters, names.begin(), &Parameter::name);
  throw ArgumentError(artifact, fmt::format("got {} argument{}, but needs {}: ({})", count,
                                            count == 1 ? "" : "s", needed, fmt::join(names, ", ")));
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

Launch bind(const Artifact& artifact, const JointRequirements& requirements,
            std::span<const Argument> arguments, int sm_count) {
  device_of(artifact, arguments);
  return Binder(artifact, arguments, sm_count).run(&requirements);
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
