#include "compiler/codegen/calls.h"

#include <fmt/ranges.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "compiler/ir/ops.h"
#include "compiler/target/print_format.h"

namespace ww::compiler {
namespace {

using llvm::Value;
using Word = InlineAssembly::Word;

// Assembly sees a predicate, a float32 or plain bits.
Type register_type(Type type) {
  if (type.is_bool() || type == kFloat32) return type;
  return type.bits() == 16 ? DType::uint16 : type.bits() == 32 ? kUInt32 : kUInt64;
}

std::vector<llvm::Type*> types_of(llvm::ArrayRef<Value*> values) {
  std::vector<llvm::Type*> types;
  for (const Value* value : values) types.push_back(value->getType());
  return types;
}

// LLVM declares only the functions that it sees called.
void declare_vprintf(llvm::Module& module) {
  constexpr llvm::StringLiteral kDeclaration =
      ".extern .func (.param .b32 result) vprintf (.param .b64 format, .param .b64 values);";
  if (module.getModuleInlineAsm().empty()) module.setModuleInlineAsm(kDeclaration);
}

}  // namespace

std::vector<Value*> Calls::assemble(const Call& call, const InlineAssembly& assembly) const {
  if (assembly.text.find("vprintf") != std::string::npos) {
    declare_vprintf(*ir_.GetInsertBlock()->getModule());
  }
  std::vector<llvm::Type*> results;
  for (const Type part : result_parts(call))
    results.push_back(arithmetic_.type_of(register_type(part)));
  const size_t first_word = results.size();
  for (const Word& word : assembly.outputs) results.push_back(arithmetic_.type_of(word.type));
  std::vector<std::string> constraints;
  constraints.reserve(results.size() + assembly.inputs.size() + 1);
  for (const llvm::Type* result : results) {
    constraints.push_back({'=', Arithmetic::constraint(result)});
  }

  std::vector<Value*> inputs;
  for (const InlineAssembly::Input& given : assembly.inputs) {
    inputs.push_back(input(assembly, given));
    const auto* tied = std::get_if<size_t>(&given);
    constraints.push_back(tied != nullptr
                              ? std::to_string(first_word + *tied)
                              : std::string(1, Arithmetic::constraint(inputs.back()->getType())));
  }
  if (!assembly.is_pure) constraints.emplace_back("~{memory}");

  llvm::Type* returned = results.empty()       ? ir_.getVoidTy()
                         : results.size() == 1 ? results[0]
                                               : llvm::StructType::get(ir_.getContext(), results);
  llvm::CallInst* made =
      ir_.CreateCall(llvm::InlineAsm::get(
                         llvm::FunctionType::get(returned, types_of(inputs), false), assembly.text,
                         fmt::format("{}", fmt::join(constraints, ",")), !assembly.is_pure),
                     inputs);
  made->setDoesNotThrow();
  if (assembly.is_pure) {
    made->setDoesNotAccessMemory();
    made->addFnAttr(llvm::Attribute::WillReturn);
  }
  // The author's own PTX may involve other lanes without saying so.
  if (!call.instruction->is_pure) made->setConvergent();

  std::vector<Value*> values(results.size(), made);
  for (unsigned i = 0; values.size() > 1 && i < values.size(); ++i) {
    values[i] = ir_.CreateExtractValue(made, i);
  }
  if (first_word == 1)
    values[0] = as(call.result.type(), register_type(call.result.type()), values[0]);
  if (first_word > 1) {
    values[0] = joined(call.result.type(), std::span(values).first(first_word));
    values.erase(values.begin() + 1, values.begin() + static_cast<ptrdiff_t>(first_word));
  }
  return values;
}

// The `type` whose equal lanes hold the bits of these registers.
Value* Calls::joined(Type type, std::span<Value* const> parts) const {
  const auto count = static_cast<unsigned>(std::bit_ceil(parts.size()));
  llvm::Type* lane = ir_.getIntNTy(type.bits() / count);
  Value* lanes = llvm::Constant::getNullValue(llvm::FixedVectorType::get(lane, count));
  for (size_t i = 0; i < parts.size(); ++i) {
    Value* bits =
        ir_.CreateBitCast(parts[i], ir_.getIntNTy(parts[i]->getType()->getScalarSizeInBits()));
    lanes = ir_.CreateInsertElement(lanes, ir_.CreateZExt(bits, lane), i);
  }
  return ir_.CreateBitCast(lanes, arithmetic_.type_of(type));
}

Value* Calls::input(const InlineAssembly& assembly, const InlineAssembly::Input& given) const {
  const auto read = [&](const Word& word) {
    return value_.load(word.array, integer(word.element), word.type, nullptr);
  };
  if (const auto* value = std::get_if<Expr>(&given)) {
    return as(register_type(value->type()), value->type(), value_(*value));
  }
  if (const auto* word = std::get_if<Word>(&given)) return read(*word);
  return read(assembly.outputs[std::get<size_t>(given)]);
}

Value* Calls::as(Type to, Type from, Value* bits) const {
  return to == from ? bits : arithmetic_.apply(Op::reinterpret, to, from, std::array{bits});
}

void Calls::print(const Call& call) const {
  const PrintFormat format = print_format(call);
  Value* scratch = value_.stack_bytes(8 * std::ssize(format.values) + 8);
  for (size_t i = 0; i < format.values.size(); ++i) {
    Value* place = ir_.CreatePtrAdd(scratch, ir_.getInt64(8 * i));
    ir_.CreateAlignedStore(value_(format.values[i]), place, llvm::Align(8));
  }
  call_driver("vprintf", ir_.getInt32Ty(), {text(format.text), scratch});
}

void Calls::fail(const std::string& message, const Location& location) const {
  const Site site = location ? *location : Site{};
  // Without its folder, so that the PTX is the same wherever the source lies.
  const std::string file = site.file.substr(site.file.rfind('/') + 1);
  call_driver(
      "__assertfail", ir_.getVoidTy(),
      {text(message), text(file), ir_.getInt32(site.line), text(site.function), ir_.getInt64(1)});
}

// A C string in global memory.
Value* Calls::text(const std::string& characters) const {
  const unsigned space =
      arithmetic_.type_of(Type::pointer(Space::global))->getPointerAddressSpace();
  return ir_.CreateAddrSpaceCast(ir_.CreateGlobalString(characters, "text$", space),
                                 ir_.getPtrTy());
}

void Calls::call_driver(const char* name, llvm::Type* result,
                        llvm::ArrayRef<Value*> arguments) const {
  ir_.CreateCall(ir_.GetInsertBlock()->getModule()->getOrInsertFunction(
                     name, llvm::FunctionType::get(result, types_of(arguments), false)),
                 arguments);
}

}  // namespace ww::compiler
