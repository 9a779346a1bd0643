#include "compiler/codegen/notes.h"

#include <fmt/ranges.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

using llvm::Value;

constexpr std::string_view kNote = "// warpwright.note.";
// LLVM's time grows with the square of an assembly's operands.
constexpr size_t kMostResults = 16;

// Whatever could end the string, the comment or LLVM's template is written in octal.
std::string in_quotes(std::string_view name) {
  std::string text = "\"";
  for (const char c : name) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '$';
    text += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<uint8_t>(c));
  }
  return text + '"';
}

llvm::CallInst* comment(llvm::IRBuilder<>& ir, llvm::Type* result, const std::string& text,
                        const std::string& constraints, llvm::ArrayRef<Value*> inputs) {
  llvm::SmallVector<llvm::Type*, 3> types;
  for (const Value* input : inputs) types.push_back(input->getType());
  llvm::CallInst* made = ir.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text, constraints, true),
      inputs);
  made->setDoesNotThrow();
  made->addFnAttr(llvm::Attribute::WillReturn);
  made->setOnlyAccessesInaccessibleMemory();  // or LLVM would drop it, or merge it with its like
  return made;
}

// A call of one of these functions stands for an unwritten piece of the array that its attribute
// names. Its arguments are the piece's first bit, and an element's bits, or 0 for a variable.
constexpr const char* kStandsFor = "stands-for";

struct Word {
  std::string name;
  llvm::Type* type;
};

std::vector<Word> words_of(const llvm::CallInst& piece) {
  const auto number = [&](int i) {
    return llvm::cast<llvm::ConstantInt>(piece.getArgOperand(i))->getZExtValue();
  };
  const std::string array = piece.getFnAttr(kStandsFor).getValueAsString().str();
  const uint64_t bits = piece.getType()->getPrimitiveSizeInBits();
  llvm::Type* type = llvm::Type::getIntNTy(piece.getContext(), bits < 32 ? 16 : 32);
  std::vector<Word> words;
  for (uint64_t bit = number(0); bit < number(0) + bits; bit += 32) {
    words.push_back(
        {number(1) == 0 ? array : fmt::format("element {} of {}", bit / number(1), array), type});
  }
  return words;
}

std::vector<Value*> noted(llvm::IRBuilder<>& ir, llvm::ArrayRef<Word> words) {
  std::vector<Value*> values;
  while (values.size() < words.size()) {
    std::vector<std::string> lines;
    std::vector<std::string> constraints;
    std::vector<llvm::Type*> types;
    for (const auto& [name, type] : words.drop_front(values.size()).take_front(kMostResults)) {
      lines.push_back(fmt::format("{}unwritten {}, ${};", kNote, in_quotes(name), lines.size()));
      constraints.push_back({'=', Arithmetic::constraint(type)});
      types.push_back(type);
    }
    const bool is_one = types.size() == 1;
    Value* made = comment(ir, is_one ? types[0] : llvm::StructType::get(ir.getContext(), types),
                          fmt::format("{}", fmt::join(lines, "\n\t")),
                          fmt::format("{}", fmt::join(constraints, ",")), {});
    for (unsigned i = 0; i < types.size(); ++i) {
      values.push_back(is_one ? made : ir.CreateExtractValue(made, i));
    }
  }
  return values;
}

Value* joined(llvm::IRBuilder<>& ir, llvm::ArrayRef<Value*> words, llvm::Type* type) {
  Value* whole = words[0];
  if (words.size() > 1) {
    whole = llvm::PoisonValue::get(llvm::FixedVectorType::get(ir.getInt32Ty(), words.size()));
    for (size_t i = 0; i < words.size(); ++i) whole = ir.CreateInsertElement(whole, words[i], i);
  } else if (type->getPrimitiveSizeInBits() == 8) {
    whole = ir.CreateTrunc(whole, ir.getInt8Ty());
  }
  return ir.CreateBitCast(whole, type);
}

// Serves `uses`, which are of one array's stand-ins, from notes before `place`.
void replace(const std::vector<llvm::Use*>& uses, llvm::Instruction* place) {
  llvm::IRBuilder<> ir(place);
  ir.SetCurrentDebugLocation(llvm::cast<llvm::CallInst>(uses[0]->get())->getDebugLoc());
  llvm::MapVector<Value*, Value*> pieces;  // each stand-in, and what takes its place
  std::vector<Word> words;
  for (const llvm::Use* use : uses) {
    if (pieces.try_emplace(use->get()).second)
      llvm::append_range(words, words_of(*llvm::cast<llvm::CallInst>(use->get())));
  }
  const std::vector<Value*> values = noted(ir, words);
  const size_t words_each = values.size() / pieces.size();
  llvm::ArrayRef rest = values;
  for (auto& [stand_in, value] : pieces) {
    value = joined(ir, rest.take_front(words_each), stand_in->getType());
    rest = rest.drop_front(words_each);
  }
  for (llvm::Use* use : uses) use->set(pieces[use->get()]);
}

}  // namespace

void Notes::index(const Call& note) {
  std::vector<Value*> inputs;
  std::vector<char> constraints;
  const auto spelled = [&](const Expr& operand) {
    if (const auto known = operand.constant()) return std::to_string(*known);
    inputs.push_back(value_(operand));
    constraints.push_back(Arithmetic::constraint(inputs.back()->getType()));
    return fmt::format("${}", inputs.size() - 1);
  };
  const Type type = argument<Expr>(note, "index")->type();
  std::string text = fmt::format("{}index.{}{} {}", kNote, is_signed(type.dtype) ? 's' : 'u',
                                 type.bits(), in_quotes(*argument<std::string>(note, "name")));
  for (const char* name : {"dimension", "index", "first", "last", "extent"}) {
    text += ", " + spelled(*argument<Expr>(note, name));
  }
  for (const Expr& pointer : *argument<Exprs>(note, "pointer")) text += ", " + spelled(pointer);
  comment(ir_, ir_.getVoidTy(), text + ';', fmt::format("{}", fmt::join(constraints, ",")), inputs);
}

void Notes::unwritten(const Buffer& array) {
  const auto found = unwritten_.find(array);
  if (found == unwritten_.end()) return;
  if (!found->second.is_addressed && bytes_of(array) <= Locals::kMostBytes) {
    return stand_in_for(array, found->second.bytes);
  }
  Value* start = value_(address(array));
  llvm::CallInst* note = comment(ir_, ir_.getVoidTy(),
                                 fmt::format("{}unwritten.local {}, [$0], {};", kNote,
                                             in_quotes(array->name), bytes_of(array)),
                                 std::string(1, Arithmetic::constraint(start->getType())), {start});
  note->setMemoryEffects(llvm::MemoryEffects::inaccessibleOrArgMemOnly());
}

void Notes::stand_in_for(const Buffer& array, const std::vector<bool>& bytes) {
  const Type piece = locals_.piece_of(array).value_or(array->element);
  const int size = piece.bytes();
  Value** held = locals_.find_byte(array, 0);
  llvm::Type* type = held != nullptr ? (*held)->getType() : ir_.getIntNTy(8 * size);
  llvm::Function* stand_in = llvm::Function::Create(
      llvm::FunctionType::get(type, {ir_.getInt32Ty(), ir_.getInt32Ty()}, false),
      llvm::Function::ExternalLinkage, "warpwright.unwritten", ir_.GetInsertBlock()->getModule());
  stand_in->addFnAttr(kStandsFor, array->name);
  stand_in->setDoesNotAccessMemory();
  stand_in->setDoesNotThrow();
  stand_in->setWillReturn();
  Value* element_bits = ir_.getInt32(array->is_scalar ? 0 : array->element.bits());
  for (int first = 0; first + size <= std::ssize(bytes); first += size) {
    if (std::count(bytes.begin() + first, bytes.begin() + first + size, true) == 0) continue;
    value_.store_bytes(array, first,
                       ir_.CreateCall(stand_in, {ir_.getInt32(8 * first), element_bits}));
  }
}

void replace_stand_ins(llvm::Module& module) {
  for (llvm::Function& stand_in : llvm::make_early_inc_range(module)) {
    if (!stand_in.hasFnAttribute(kStandsFor)) continue;
    const auto pieces = llvm::to_vector(llvm::reverse(llvm::to_vector(stand_in.users())));
    llvm::MapVector<llvm::Instruction*, std::vector<llvm::Use*>> uses;
    for (llvm::User* piece : pieces) {
      for (llvm::Use& use : piece->uses()) {
        auto* user = llvm::cast<llvm::Instruction>(use.getUser());
        const auto* phi = llvm::dyn_cast<llvm::PHINode>(user);
        uses[phi != nullptr ? phi->getIncomingBlock(use)->getTerminator() : user].push_back(&use);
      }
    }
    for (const auto& [place, those] : uses) replace(those, place);
    for (llvm::User* piece : pieces) llvm::cast<llvm::Instruction>(piece)->eraseFromParent();
    stand_in.eraseFromParent();
  }
}

}  // namespace ww::compiler
