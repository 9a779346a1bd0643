#include "runtime/artifact/artifact.h"

#include <fmt/format.h>

#include <bit>
#include <stdexcept>
#include <utility>

#include "runtime/artifact/tensor_map.h"

namespace ww {
namespace {

class Validator {
 public:
  explicit Validator(const Artifact& artifact)
      : artifact_(artifact), has_source_(artifact.symbols.size()) {}

  void run() {
    for (const Parameter& parameter : artifact_.parameters) {
      std::visit([&](const auto& kind) { check(parameter.name, kind); }, parameter.kind);
    }
    for (size_t i = 0; i < has_source_.size(); ++i) {
      const Symbol& symbol = artifact_.symbols[i];
      require(!is_float(symbol.dtype), "the size {} is not an integer", symbol.name);
      require(has_source_[i], "no parameter, dimension or stride is exactly {}, so it has no value",
              symbol.name);
    }
    for (const Requirement& requirement : artifact_.requirements) check(requirement.holds);
    for (const Disjoint& pair : artifact_.disjoint) {
      for (const int index : {pair.first, pair.second}) {
        const auto& [name, kind] = parameter_at(index);
        require(std::holds_alternative<TensorParameter>(kind),
                "{} is no tensor, and overlaps nothing", name);
      }
    }
    for (const EntryArgument& argument : artifact_.arguments) {
      std::visit([&](const auto& kind) { check(kind); }, argument);
    }
    for (int axis = 0; axis < 3; ++axis) {
      check(artifact_.grid[axis]);
      require(artifact_.block[axis] > 0, "a block has {} threads", artifact_.block[axis]);
      require(artifact_.cluster[axis] > 0, "a cluster has {} CTAs", artifact_.cluster[axis]);
    }
    require(artifact_.shared_bytes >= 0, "it has {} shared bytes", artifact_.shared_bytes);
    check(artifact_.names);
  }

 private:
  template <typename... Values>
  void require(bool holds, fmt::format_string<const Values&...> otherwise,
               const Values&... values) const {
    if (holds) return;
    throw std::invalid_argument(artifact_.entry + ": " + fmt::format(otherwise, values...));
  }

  void check(const SourceNames& names) const {
    const auto has = [](const auto& list, int index, int least) {
      return index >= least && std::cmp_less(index, list.size());
    };
    for (const auto& [name, parameter, tensor_memory, shared, allocation] : names.buffers) {
      require(has(artifact_.parameters, parameter, -1) &&
                  has(names.tensor_memory, tensor_memory, -1) && has(names.shared, shared, -1) &&
                  has(names.shared, allocation, -1),
              "{} lies nowhere", name);
    }
    for (const SourceNames::Use& use : names.uses) {
      require(has(names.sites, use.site, 0), "there is no site {}", use.site);
      for (const int buffer : use.buffers) {
        require(has(names.buffers, buffer, 0), "there is no buffer {}", buffer);
      }
    }
  }

  void check(const Formula& formula) const {
    require(is_well_formed(formula, artifact_.symbols.size()), "a formula is malformed");
  }

  void check(const std::string& name, const TensorParameter& tensor) {
    require(tensor.shape.size() <= kMaxTensorRank, "{} has more than {} dimensions", name,
            kMaxTensorRank);
    require(tensor.strides.size() == tensor.shape.size(), "{} needs one stride for each dimension",
            name);
    require(tensor.alignment > 0 && std::has_single_bit(static_cast<unsigned>(tensor.alignment)),
            "the alignment of {}, {}, is not a power of two", name, tensor.alignment);
    for (const auto* formulas : {&tensor.shape, &tensor.strides}) {
      for (const Formula& formula : *formulas) {
        check(formula);
        if (const auto symbol = as_symbol(formula)) has_source_[*symbol] = true;
      }
    }
  }

  void check(const std::string& name, const ScalarParameter& scalar) {
    if (scalar.symbol < 0) return;
    require(std::cmp_less(scalar.symbol, has_source_.size()) && !is_float(scalar.dtype),
            "{} cannot set symbol {}", name, scalar.symbol);
    has_source_[scalar.symbol] = true;
  }

  const Parameter& parameter_at(int index) const {
    require(index >= 0 && std::cmp_less(index, artifact_.parameters.size()),
            "there is no parameter {}", index);
    return artifact_.parameters[index];
  }

  void check(const PassedArgument& argument) const { parameter_at(argument.parameter); }

  void check(const ComputedArgument& argument) const {
    require(!is_float(argument.dtype), "{} is not an integer", argument.name);
    check(argument.value);
  }

  void check(const TensorMapRecipe& recipe) const {
    const auto& [name, kind] = parameter_at(recipe.parameter);
    require(std::holds_alternative<TensorParameter>(kind), "a tensor map's {} is no tensor", name);
    const std::string problem = problem_with(recipe);
    require(problem.empty(), "the tensor map of {} {}", name, problem);
    check(recipe.byte_offset);
    for (const Formula& extent : recipe.extents) check(extent);
    for (const Formula& stride : recipe.byte_strides) check(stride);
  }

  void check(const StructArgument& argument) const {
    require(argument.bytes > 0 && argument.bytes <= kMaxArgumentBytes, "a struct has {} bytes",
            argument.bytes);
    for (const StructArgument::Field& field : argument.fields) {
      std::visit([&](const auto& kind) { check(kind); }, field.value);
      require(field.offset >= 0 && field.offset <= argument.bytes - bytes_of(artifact_, field),
              "the field at byte {} lies outside its struct", field.offset);
    }
  }

  const Artifact& artifact_;
  std::vector<bool> has_source_;
};

}  // namespace

int bytes_of(const Artifact& artifact, const StructArgument::Field& field) {
  const auto bytes = [](DType dtype) { return (bits_of(dtype) + 7) / 8; };
  if (const auto* computed = std::get_if<ComputedArgument>(&field.value)) {
    return bytes(computed->dtype);
  }
  const Parameter& parameter = artifact.parameters[std::get<PassedArgument>(field.value).parameter];
  const auto* scalar = std::get_if<ScalarParameter>(&parameter.kind);
  return bytes(scalar != nullptr ? scalar->dtype : DType::uint64);
}

void validate(const Artifact& artifact) { Validator(artifact).run(); }

}  // namespace ww
