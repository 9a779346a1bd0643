#include "runtime/artifact/sizes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace ww {
namespace {

using Fault = Evaluated::Fault;

// A large uint64 can be passed on, but no formula can use it.
Evaluated as_size(Scalar integer) {
  if (const auto* value = std::get_if<int64_t>(&integer)) return {*value};
  const uint64_t value = std::get<uint64_t>(integer);
  return {static_cast<int64_t>(value),
          std::in_range<int64_t>(value) ? Fault::none : Fault::overflow};
}

std::string to_string(Evaluated size) {
  return size.fault == Fault::none ? std::to_string(size.value)
                                   : std::to_string(static_cast<uint64_t>(size.value));
}

std::string_view describe(Fault fault) {
  if (fault == Fault::overflow) return "does not fit in 64 bits";
  return fault == Fault::division_by_zero ? "divides by zero" : "shifts by a negative count";
}

}  // namespace

Sizes::Sizes(const Artifact& artifact, int sm_count)
    : artifact_(artifact),
      sm_count_(sm_count),
      values_(artifact.symbols.size()),
      sources_(artifact.symbols.size()) {}

void Sizes::offer(const Formula& formula, int64_t value, Source source) {
  // A launch offers dozens, and calling as_symbol for each takes a twentieth of its time.
  const auto [op, index] = formula.steps.back();
  if (op != Formula::Op::symbol || sources_[index].parameter >= 0) return;
  const Symbol& symbol = artifact_.symbols[index];
  if (!encode_scalar(value, symbol.dtype)) {
    throw ArgumentError(
        artifact_, source.parameter,
        fmt::format("has {}[{}] = {}, but {} needs a value that {} can hold", source.part,
                    source.dimension, value, symbol.name, name_of(symbol.dtype)));
  }
  sources_[index] = source;
  values_[index] = {value};
}

void Sizes::offer(int symbol, Scalar integer, int parameter) {
  const Evaluated size = as_size(integer);
  if (sources_[symbol].parameter < 0) {
    sources_[symbol] = {parameter};
    values_[symbol] = size;
  } else if (size.value != values_[symbol].value) {
    throw ArgumentError(
        artifact_, parameter,
        fmt::format("is {}, but needs to equal {}", to_string(size), explain(symbol)));
  }
}

int64_t Sizes::value_of(const Formula& formula) const {
  const auto [value, fault] = evaluate(formula, values_, sm_count_);
  if (fault == Fault::none) return value;
  throw ArgumentError(artifact_,
                      fmt::format("{} {}{}", text_of(formula), describe(fault), where(formula)));
}

std::string Sizes::text_of(const Formula& formula) const {
  std::vector<std::string> names(artifact_.symbols.size());
  std::ranges::transform(artifact_.symbols, names.begin(), &Symbol::name);
  return to_string(formula, names);
}

std::string Sizes::where(const Formula& formula) const {
  std::vector<std::string> facts;
  for (int symbol = 0; std::cmp_less(symbol, values_.size()); ++symbol) {
    const Formula::Step use{Formula::Op::symbol, symbol};
    if (std::ranges::count(formula.steps, use) > 0) facts.push_back(explain(symbol));
  }
  return facts.empty() ? "" : fmt::format(", where {}", fmt::join(facts, " and "));
}

std::string Sizes::explain(int symbol) const {
  const auto [i, part, dimension] = sources_[symbol];
  const std::string& parameter = artifact_.parameters[i].name;
  const std::string value = to_string(values_[symbol]);
  if (part == nullptr) return fmt::format("{} = {}", parameter, value);
  return fmt::format("{} = {} from {}.{}[{}]", artifact_.symbols[symbol].name, value, parameter,
                     part, dimension);
}

}  // namespace ww
