#include "compiler/target/print_format.h"

#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

constexpr size_t kMaxValues = 32;  // CUDA's limit

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

Expr promoted(char conversion, const Expr& value) {
  const Type type = value.type();
  const bool wants_float = is_among(conversion, "eEfgG");
  if (!type.is_scalar() || (type.is_float() && !wants_float)) {
    throw error("%{} cannot print a {}", conversion, to_string(type))
        .with_fix("print integers with %d, %u or %x, and floats with %f, %e or %g");
  }
  if (wants_float) return cast(DType::float64, value);
  if (is_among(conversion, "di")) return cast(kInt64, value);
  return cast(kUInt64,
              type.is_bool() || type.bits() == 64 ? value : cast(raw_type(type.bytes()), value));
}

}  // namespace

PrintFormat print_format(const Call& call) {
  std::string_view rest = *argument<std::string>(call, "format");
  const Exprs& given = *argument<Exprs>(call, "values");
  const auto take_while = [&](std::string_view set) {
    const std::string_view taken = rest.substr(0, rest.find_first_not_of(set));
    rest.remove_prefix(taken.size());
    return taken;
  };
  PrintFormat format;
  size_t conversions = 0;
  while (!rest.empty()) {
    const size_t plain = rest.starts_with("%%") ? 2 : std::min(rest.find('%'), rest.size());
    format.text += rest.substr(0, std::max<size_t>(plain, 1));
    rest.remove_prefix(std::max<size_t>(plain, 1));
    if (plain != 0) continue;
    format.text += take_while("-+ #0123456789.");
    take_while("hl");
    if (rest.empty() || !is_among(rest[0], "diouxXeEfgG")) {
      throw error("the format has a conversion that is none of d, i, o, u, x, X, e, E, f, g and G")
          .with_fix("write a percent sign as %%");
    }
    if (conversions < given.size()) format.values.push_back(promoted(rest[0], given[conversions]));
    if (is_among(rest[0], "diouxX")) format.text += "ll";
    format.text += rest[0];
    rest.remove_prefix(1);
    ++conversions;
  }
  if (conversions != given.size() || conversions > kMaxValues) {
    throw error("the format has {} conversions for {} values; they must be as many, and at most {}",
                conversions, given.size(), kMaxValues);
  }
  return format;
}

}  // namespace ww::compiler
