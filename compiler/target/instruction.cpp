#include "compiler/target/instruction.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_map>

#include "compiler/target/rows.h"

namespace ww::compiler {

std::span<const Instruction> instructions() {
  static const Rows kTable = [] {
    Rows table;
    for (const auto& family :
         {thread_rows, atomic_rows, barrier_rows, copy_rows, tensor_core_rows}) {
      for (Instruction& row : family()) table.push_back(std::move(row));
    }
    return table;
  }();
  return kTable;
}

Call make_call(std::string_view name, const CallArguments& given) {
  static const auto kOverloads = [] {
    std::unordered_map<std::string_view, std::vector<const Instruction*>> overloads;
    for (const Instruction& row : instructions()) overloads[row.name].push_back(&row);
    return overloads;
  }();
  const auto found = kOverloads.find(name);
  if (found == kOverloads.end()) throw error("there is no instruction T.{}", name);

  // The last overload is the most general, so its complaint is the one to report.
  const std::string callee = fmt::format("T.{}", name);
  for (const Instruction* row : found->second) {
    try {
      return {row, bind_arguments(callee, row->operands, given), {}};
    } catch (const CompileError&) {
      if (row == found->second.back()) throw;
    }
  }
  throw internal_error("{} has no rows", name);
}

bool is_pure(const Call& call) {
  if (call.instruction->name != kInlinePtx) return call.instruction->is_pure;
  const auto is_pointer = [](const Expr& value) { return value.type().is_pointer(); };
  return call.result && std::ranges::none_of(*argument<Exprs>(call, "args"), is_pointer) &&
         *argument<std::string>(call, "volatile") == "False";
}

std::optional<Type> result_type(const Call& call) {
  const Instruction& row = *call.instruction;
  if (row.name == kInlinePtx) {
    const std::vector<Type> parts = result_parts(call);
    if (parts.size() < 2) return parts.empty() ? std::nullopt : std::optional(parts[0]);
    const bool is_wide = std::ranges::any_of(parts, [](Type part) { return part.bits() > 32; });
    return Type(is_wide ? DType::uint64 : DType::uint32,
                static_cast<int>(std::bit_ceil(parts.size())));
  }
  if (row.result_like.empty()) return row.result;
  const auto* name = argument<std::string>(call, row.result_like);
  return name != nullptr ? Type::parse(*name) : argument<Expr>(call, row.result_like)->type();
}

std::vector<Type> result_parts(const Call& call) {
  constexpr size_t kMostResults = 32;
  std::vector<Type> parts;
  if (call.instruction->name != kInlinePtx) {
    const auto type = result_type(call);
    if (!type) return parts;
    const bool is_in_words = type->is_vector() && call.instruction->ptx.find("${result:words}") !=
                                                      std::string_view::npos;
    return is_in_words ? std::vector(type->bits() / 32, kUInt32) : std::vector{*type};
  }
  const auto* names = argument<std::string>(call, "return_type");
  if (names == nullptr) return parts;
  for (const auto name : std::views::split(*names, std::string_view(", "))) {
    parts.push_back(Type::parse(std::string(name.begin(), name.end())));
  }
  if (parts.size() > kMostResults) {
    throw error("this PTX has {} results, and the limit is {}", parts.size(), kMostResults);
  }
  return parts;
}

int register_count(const Region& registers) {
  const int64_t elements = registers.slices[0].extent.constant().value_or(0);
  return static_cast<int>(elements * registers.buffer->element.bits() / 32);
}

}  // namespace ww::compiler
