#include "compiler/ir/signature.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

using Kind = Operand::Kind;

std::string describe(const Argument& argument) {
  return std::visit(
      Overloaded{
          [](std::monostate) -> std::string { return "None"; },
          [](const Expr& value) { return "a value of type " + to_string(value.type()); },
          [](const Exprs&) -> std::string { return "a list"; },
          [](const Region& region) {
            return fmt::format("the {} buffer {}", name_of(region.buffer->space),
                               region.buffer->name);
          },
          [](const std::string& word) { return fmt::format("'{}'", word); },
      },
      argument);
}

std::string describe(const Operand& operand) {
  std::vector<std::string> names;
  switch (operand.kind) {
    case Kind::value: return "a value of type " + to_string(operand.type);
    case Kind::values: return "a list of " + to_string(operand.type);
    case Kind::anything: return "a list of values";
    case Kind::text: return "a string";
    case Kind::registers:
      return "a slice of a one-dimensional local array of 32-bit or narrower elements, in whole "
             "words";
    case Kind::region: return "a buffer or a slice of one";
    case Kind::region_or_value: return "a buffer, a slice of one, or a number";
    case Kind::immediate:
      return fmt::format("a constant from {} to {}{}", operand.least, operand.most,
                         operand.step == 1 ? "" : fmt::format(" in steps of {}", operand.step));
    case Kind::number:
      if (operand.types.empty()) return "a number";
      for (const Type type : operand.types) names.push_back(to_string(type));
      break;
    case Kind::choice:
      for (const auto& choice : operand.choices) names.push_back(fmt::format("'{}'", choice.word));
      break;
  }
  return fmt::format("one of {}", fmt::join(names, ", "));
}

CompileError mismatch(std::string_view callee, const Operand& operand, std::string_view found) {
  auto failure =
      error("'{}' of {} must be {}, but is {}", operand.name, callee, describe(operand), found);
  if (operand.kind == Kind::value && operand.type.is_pointer()) {
    failure.fix = fmt::format("pass an address in {} memory, such as buffer.ptr_to([i])",
                              name_of(operand.type.space));
  }
  return failure;
}

std::optional<Expr> converted(const Expr& value, Type type) {
  const Type from = value.type();
  if (from == type) return value;
  if (type.is_pointer()) {
    // A CTA's own shared memory is a window of the cluster's.
    const bool widens = type.space == Space::cluster && from == Type::pointer(Space::shared);
    return widens ? std::optional(value) : std::nullopt;
  }
  if (!from.is_scalar() || type.is_vector() || (from.is_float() && !type.is_float())) {
    return std::nullopt;
  }
  if (const auto known = value.constant(); known && type.is_integer() && type.bits() < 32) {
    return literal_beside(type, *known);
  }
  return cast(type, value);
}

std::optional<Argument> checked_value(const Operand& operand, const Expr& value) {
  const Type type = value.type();
  switch (operand.kind) {
    case Kind::value: return converted(value, operand.type);
    case Kind::number:
      if (operand.types.empty() ? !type.is_scalar() : std::ranges::count(operand.types, type) == 0)
        break;
      return value;
    case Kind::immediate:
      if (!type.is_integer() && !type.is_bool()) break;
      return value.constant() ? integer(*value.constant()) : value;
    case Kind::region_or_value:
      if (!type.is_scalar()) break;
      return value;
    case Kind::region:
      // One element, or a scalar, is a tile too.
      if (const auto* element = value.as<Load>(); element && type == element->buffer->element) {
        Region region{element->buffer, {}};
        for (const Expr& index : element->indices) region.slices.push_back({index, integer(1)});
        return region;
      }
      break;
    default: break;
  }
  return std::nullopt;
}

std::optional<Argument> checked_choice(const Operand& operand, const Argument& argument) {
  std::string word;
  if (const auto* text = std::get_if<std::string>(&argument)) {
    word = *text;
  } else if (const auto* value = std::get_if<Expr>(&argument); value && value->constant()) {
    const bool is_flag = operand.choices[0].word == "False";
    word =
        is_flag ? (value->constant() != 0 ? "True" : "False") : std::to_string(*value->constant());
  } else {
    return std::nullopt;
  }
  if (std::ranges::count(operand.choices, word, &Operand::Choice::word) == 0) return std::nullopt;
  return word;
}

std::optional<Argument> checked(const Operand& operand, const Argument& argument) {
  if (operand.kind == Kind::choice) return checked_choice(operand, argument);
  if (const auto* value = std::get_if<Expr>(&argument)) return checked_value(operand, *value);
  if (const auto* list = std::get_if<Exprs>(&argument); list && operand.kind == Kind::values) {
    Exprs values;
    for (const Expr& value : *list) {
      const auto each = converted(value, operand.type);
      if (!each) return std::nullopt;
      values.push_back(*each);
    }
    return values;
  }
  const auto* region = std::get_if<Region>(&argument);
  const bool fits =
      (operand.kind == Kind::anything && std::holds_alternative<Exprs>(argument)) ||
      (operand.kind == Kind::text && std::holds_alternative<std::string>(argument)) ||
      (region && (operand.kind == Kind::region || operand.kind == Kind::region_or_value)) ||
      (region && operand.kind == Kind::registers && region->buffer->space == Space::local &&
       region->buffer->rank() == 1 && region->buffer->element.bits() <= 32 &&
       region->buffer->layout->canonical() == Layout::row_major(*region->buffer->static_shape()));
  return fits ? std::optional(argument) : std::nullopt;
}

}  // namespace

Operand Operand::or_else(Argument argument) const {
  Operand operand = *this;
  operand.is_required = false;
  operand.fallback = std::move(argument);
  return operand;
}

Operand Operand::or_else(int64_t value) const {
  return or_else(checked(*this, integer(value)).value_or(Argument{}));
}

std::string_view Operand::spelling_of(std::string_view word) const {
  return std::ranges::find(choices, word, &Choice::word)->spelling;
}

namespace operands {

Operand value(std::string_view name, Type type) { return {name, Kind::value, type}; }
Operand values(std::string_view name, Type type) { return {name, Kind::values, type}; }
Operand anything(std::string_view name) { return {name, Kind::anything, {}, Access::updates}; }
Operand text(std::string_view name) { return {name, Kind::text}; }
Operand registers(std::string_view name, Access access) {
  return {name, Kind::registers, {}, access};
}
Operand region(std::string_view name, Access access) { return {name, Kind::region, {}, access}; }
Operand region_or_value(std::string_view name) {
  return {name, Kind::region_or_value, {}, Access::reads};
}

Operand number(std::string_view name, std::vector<Type> types) {
  return {.name = name, .kind = Kind::number, .types = std::move(types)};
}

Operand pointer(std::string_view name, Space space, Access access) {
  return {name, Kind::value, Type::pointer(space), access};
}

Operand immediate(std::string_view name, int64_t least, int64_t most, int64_t step) {
  return {.name = name, .kind = Kind::immediate, .least = least, .most = most, .step = step};
}

Operand choice(std::string_view name, std::vector<Operand::Choice> choices) {
  return {.name = name, .kind = Kind::choice, .choices = std::move(choices)};
}

Operand words(std::string_view name, std::initializer_list<std::string_view> words) {
  Operand operand = choice(name, {});
  for (const std::string_view word : words) operand.choices.push_back({word, word});
  return operand;
}

Operand flag(std::string_view name, std::string_view spelling) {
  return choice(name, {{"False", ""}, {"True", spelling}}).or_else("False");
}

Operand cta_mask() {
  Operand mask = value("cta_mask", DType::uint16).optional();
  mask.is_absent_if_zero = true;
  return mask;
}

Operand cta_group() { return words("cta_group", {"1", "2"}).or_else("1"); }
Operand rounding_mode() { return words("rounding_mode", {"rn", "rz", "rm", "rp"}); }

Operand tma_reduction(std::string_view name) {
  return words(name, {"add", "min", "max", "inc", "dec", "and", "or", "xor"});
}

Operand eviction_priority(std::string_view name) {
  return words(name, {"evict_first", "evict_normal", "evict_last"});
}

}  // namespace operands

Arguments bind_arguments(std::string_view callee, const Signature& signature,
                         const CallArguments& given) {
  const auto misuse = [&](CompileError failure) {
    return std::move(failure).with_fix("call it as {}{}", callee, to_string(signature));
  };
  if (given.positional.size() > signature.size()) {
    throw misuse(error("{} is given {} arguments", callee, given.positional.size()));
  }
  Arguments arguments = given.positional;
  arguments.resize(signature.size());
  for (const auto& [name, argument] : given.named) {
    const auto position = position_of(signature, name);
    if (!position) throw misuse(error("{} has no argument '{}'", callee, name));
    if (*position < given.positional.size()) {
      throw misuse(error("{} is given '{}' twice", callee, name));
    }
    arguments[*position] = argument;
  }
  for (size_t i = 0; i < signature.size(); ++i) {
    const Operand& operand = signature[i];
    const auto* value = std::get_if<Expr>(&arguments[i]);
    if (std::holds_alternative<std::monostate>(arguments[i]) ||
        (operand.is_absent_if_zero && value != nullptr && value->constant() == 0)) {
      if (operand.is_required) throw misuse(error("{} needs '{}'", callee, operand.name));
      arguments[i] = operand.fallback;
    } else if (auto argument = checked(operand, arguments[i])) {
      arguments[i] = std::move(*argument);
    } else {
      throw mismatch(
          callee, operand,
          value && value->constant() ? std::to_string(*value->constant()) : describe(arguments[i]));
    }
  }
  return arguments;
}

void check_constants(std::string_view callee, const Signature& signature,
                     const Arguments& arguments) {
  for (size_t i = 0; i < signature.size(); ++i) {
    const Operand& operand = signature[i];
    if (const auto* value = std::get_if<Expr>(&arguments[i]);
        value && operand.kind == Kind::immediate) {
      const auto known = value->constant();
      if (!known) throw mismatch(callee, operand, "known only at run time");
      if (*known < operand.least || *known > operand.most || *known % operand.step != 0) {
        throw mismatch(callee, operand, std::to_string(*known));
      }
    } else if (operand.kind == Kind::registers) {
      const auto& [buffer, slices] = std::get<Region>(arguments[i]);
      const auto start = slices[0].start.constant();
      const auto extent = slices[0].extent.constant();
      if (!start || !extent) throw mismatch(callee, operand, "known only at run time");
      const int bits = buffer->element.bits();
      if (*extent < 1 || *start * bits % 32 != 0 || *extent * bits % 32 != 0) {
        throw mismatch(callee, operand,
                       fmt::format("{}[{}:{}]", buffer->name, *start, *start + *extent));
      }
    }
  }
}

std::optional<size_t> position_of(const Signature& signature, std::string_view name) {
  const auto found = std::ranges::find(signature, name, &Operand::name);
  if (found == signature.end()) return std::nullopt;
  return found - signature.begin();
}

std::string to_string(const Signature& signature) {
  std::vector<std::string> names;
  for (const Operand& operand : signature) {
    names.push_back(fmt::format("{}{}", operand.name, operand.is_required ? "" : "=..."));
  }
  return fmt::format("({})", fmt::join(names, ", "));
}

}  // namespace ww::compiler
