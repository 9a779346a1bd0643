#include "compiler/target/instruction.h"

#include <unordered_map>

#include "compiler/target/rows.h"

namespace ww::compiler {

std::span<const Instruction> instructions() {
  static const Rows kTable = [] {
    Rows table;
    for (const auto& family : {thread_rows, barrier_rows, copy_rows, tensor_core_rows}) {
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
  if (call.instruction->name == kInlinePtx) {
    const auto* type = argument<std::string>(call, "return_type");
    return type != nullptr ? std::optional(Type::parse(*type)) : std::nullopt;
  }
  if (call.instruction->result_like.empty()) return call.instruction->result;
  return argument<Expr>(call, call.instruction->result_like)->type();
}

int register_count(const Region& registers) {
  const int64_t elements = registers.slices[0].extent.constant().value_or(0);
  return static_cast<int>(elements * registers.buffer->element.bits() / 32);
}

}  // namespace ww::compiler
