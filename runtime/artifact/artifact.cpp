#include "runtime/artifact/artifact.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "runtime/artifact/launch.h"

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
    for (const EntryArgument& argument : artifact_.arguments) {
      std::visit([&](const auto& kind) { check(kind); }, argument);
    }
    for (int axis = 0; axis < 3; ++axis) {
      check(artifact_.grid[axis]);
      require(artifact_.block[axis] > 0, "a block has {} threads", artifact_.block[axis]);
      require(artifact_.cluster[axis] > 0, "a cluster has {} CTAs", artifact_.cluster[axis]);
    }
    require(artifact_.shared_bytes >= 0, "it has {} shared bytes", artifact_.shared_bytes);
  }

 private:
  template <typename... Values>
  void require(bool holds, fmt::format_string<const Values&...> otherwise,
               const Values&... values) const {
    if (holds) return;
    throw std::invalid_argument(artifact_.entry + ": " + fmt::format(otherwise, values...));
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

    const size_t rank = recipe.extents.size();
    require(rank >= 1 && rank <= kMaxTensorMapRank,
            "the tensor map of {} has {} dimensions, but TMA takes 1 to {}", name, rank,
            kMaxTensorMapRank);
    require(recipe.box.size() == rank && recipe.byte_strides.size() == rank - 1,
            "the box and strides of the tensor map of {} do not match its {} dimensions", name,
            rank);
    check(recipe.byte_offset);
    for (const Formula& extent : recipe.extents) check(extent);
    for (const Formula& stride : recipe.byte_strides) check(stride);

    for (const int extent : recipe.box) {
      require(extent >= 1 && extent <= 256,
              "the box of the tensor map of {} has an extent of {}, but TMA takes 1 to 256", name,
              extent);
    }
    const int swizzle = recipe.swizzle_bytes;
    const int promotion = recipe.l2_promotion_bytes;
    require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
            "the tensor map of {} has a swizzle of {}, not 0, 32, 64 or 128", name, swizzle);
    require(promotion == 0 || promotion == 64 || promotion == 128 || promotion == 256,
            "the tensor map of {} has an L2 promotion of {}, not 0, 64, 128 or 256", name,
            promotion);
    require(!recipe.padded || (bits_of(recipe.dtype) == 4 && recipe.box[0] == kPaddedTmaRow &&
                               (swizzle == 0 || swizzle == 128)),
            "the tensor map of {} is padded, so it needs 4-bit elements, box rows of {} of them, "
            "and a swizzle of 0 or 128",
            name, kPaddedTmaRow);
    const int row_bits = recipe.box[0] * bits_of(recipe.dtype);
    require(row_bits % (kTmaAlignment * 8) == 0,
            "a row of the box of the tensor map of {} is {} bytes, not a multiple of {}", name,
            row_bits / 8.0, kTmaAlignment);
    require(swizzle == 0 || row_bits <= swizzle * 8,
            "a row of the box of the tensor map of {} is {} bytes, wider than its swizzle of {}",
            name, row_bits / 8, swizzle);
  }

  const Artifact& artifact_;
  std::vector<bool> has_source_;
};

}  // namespace

void validate(const Artifact& artifact) { Validator(artifact).run(); }

}  // namespace ww
