#include "compiler/codegen/emitter.h"

#include <fmt/ranges.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>
#include <unordered_map>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/calls.h"
#include "compiler/codegen/line_table.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

using llvm::BasicBlock;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

// In the order of Special.
constexpr std::array kSpecialRegisters{
    Intrinsic::nvvm_read_ptx_sreg_tid_x,           Intrinsic::nvvm_read_ptx_sreg_tid_y,
    Intrinsic::nvvm_read_ptx_sreg_tid_z,           Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
    Intrinsic::nvvm_read_ptx_sreg_ctaid_y,         Intrinsic::nvvm_read_ptx_sreg_ctaid_z,
    Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_x, Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_y,
    Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_z, Intrinsic::nvvm_read_ptx_sreg_clusterid_x,
    Intrinsic::nvvm_read_ptx_sreg_clusterid_y,     Intrinsic::nvvm_read_ptx_sreg_clusterid_z};

// Whether evaluating `expr` where the program would not could fault, race or be undefined.
bool is_harmless(const Expr& expr) {
  bool harmless = true;
  walk(expr, [&](const Expr& node) {
    const auto* read = node.as<Load>();
    const auto* operation = node.as<Apply>();
    if (read != nullptr) {
      harmless &= read->buffer->space == Space::local && read->indices[0].constant();
    }
    if (operation != nullptr && is_division(operation->op)) {
      harmless &= operation->operands[1].constant() > 0;
    }
  });
  return harmless;
}

// LLVM's time goes on the hundreds of operands of each wgmma, so those of one product, which share
// their accumulators, become one piece of assembly.
size_t leading_wgmmas(std::span<const Stmt> statements) {
  const auto differs = [&](const Stmt& stmt) {
    const auto* call = stmt.as<Call>();
    return call == nullptr || call->instruction->starts != AsyncUnit::wgmma ||
           stmt->location != statements[0]->location ||
           argument<Region>(*call, "d")->buffer !=
               argument<Region>(*statements[0].as<Call>(), "d")->buffer;
  };
  return std::ranges::find_if(statements, differs) - statements.begin();
}

llvm::Function& declare(const Kernel& kernel, const Entry& entry, const Arithmetic& arithmetic,
                        llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types;
  for (const auto& argument : entry.arguments) {
    const auto* value = std::get_if<Expr>(&argument);
    const Type type = value != nullptr ? value->type() : Type::pointer(Space::global);
    types.push_back(arithmetic.type_of(type.is_bool() ? DType::uint8 : type));
  }
  auto* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false),
                             llvm::Function::ExternalLinkage, entry.name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setConvergent();
  function->setDoesNotThrow();
  function->addFnAttr("no-builtins");
  function->addFnAttr("nvvm.reqntid", fmt::format("{}", fmt::join(kernel.block, ",")));
  if (kernel.cluster_size() > 1) {
    function->addFnAttr("nvvm.cluster_dim", fmt::format("{}", fmt::join(kernel.cluster, ",")));
  }
  if (kernel.min_ctas_per_sm != 0) {
    function->addFnAttr("nvvm.minctasm", std::to_string(kernel.min_ctas_per_sm));
  }
  if (kernel.max_registers != 0) {
    function->addFnAttr("nvvm.maxnreg", std::to_string(kernel.max_registers));
  }

  for (unsigned i = 0; i < types.size(); ++i) {
    const auto* value = std::get_if<Expr>(&entry.arguments[i]);
    if (value == nullptr || !value->type().is_pointer()) continue;
    // A tensor map is used where it lies among the parameters; a copy would be in local memory.
    llvm::AttrBuilder map(context);
    map.addByValAttr(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), 128));
    map.addAlignmentAttr(64).addAttribute("nvvm.grid_constant");
    function->addParamAttrs(i, map);
  }
  return *function;
}

class Emitter {
 public:
  Emitter(const Kernel& kernel, const Entry& entry, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        ir_(module.getContext()),
        arithmetic_(ir_, target),
        calls_(ir_, arithmetic_, [this](const Expr& expr) { return value(expr); }),
        function_(declare(kernel, entry, arithmetic_, module)),
        lines_(function_, kernel.location),
        prologue_(new_block()) {
    ir_.SetInsertPoint(prologue_);
    ir_.SetCurrentDebugLocation(lines_[kernel.location]);
    for (unsigned i = 0; i < entry.arguments.size(); ++i) {
      Value* passed = function_.getArg(i);
      const auto* value = std::get_if<Expr>(&entry.arguments[i]);
      if (value == nullptr) {
        values_[std::get<Buffer>(entry.arguments[i]).get()] = passed;
      } else if (const auto* which = value->as<Special>()) {
        specials_[*which] = passed;
      } else {
        values_[value->get()] = value->type().is_bool() ? ir_.CreateIsNotNull(passed) : passed;
      }
    }
  }

  std::vector<Location> emit() && {
    BasicBlock* start = new_block();
    ir_.SetInsertPoint(start);
    emit(kernel_.body);
    ir_.CreateRetVoid();
    ir_.SetInsertPoint(prologue_);
    ir_.CreateBr(start);
    return lines_.finish();
  }

 private:
  BasicBlock* new_block() { return BasicBlock::Create(ir_.getContext(), "", &function_); }

  // Goes on in `block`, which is placed here so that the PTX keeps the source's order.
  void continue_in(BasicBlock* block) {
    block->moveAfter(ir_.GetInsertBlock());
    ir_.SetInsertPoint(block);
  }

  // Launch values are read once, in the prologue, while every lane is still present.
  Value* value(Special which) {
    if (const auto found = specials_.find(which); found != specials_.end()) return found->second;
    const llvm::IRBuilder<>::InsertPointGuard restore(ir_);
    ir_.SetInsertPoint(prologue_);
    ir_.SetCurrentDebugLocation(lines_[kernel_.location]);
    Value* read = read_special(which);
    return specials_[which] = read;
  }

  Value* read_special(Special which) {
    const auto& [x, y, z] = kernel_.block;
    switch (which) {
      case Special::thread_rank:
        if (y * z == 1) return value(Special::thread_x);
        return value((special(Special::thread_z) * y + special(Special::thread_y)) * x +
                     special(Special::thread_x));
      case Special::warp_rank:
        return ir_.CreateIntrinsic(
            Intrinsic::nvvm_shfl_sync_idx_i32,
            {ir_.getInt32(~0U), value(special(Special::thread_rank) / kWarpThreads),
             ir_.getInt32(0), ir_.getInt32(kWarpThreads - 1)});
      case Special::cluster_rank:
        return ir_.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_cluster_ctarank, {});
      case Special::shared_base: {
        auto* arena = new llvm::GlobalVariable(  // the module owns it
            *function_.getParent(), llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
            llvm::GlobalValue::ExternalLinkage, nullptr, "shared$arena", nullptr,
            llvm::GlobalValue::NotThreadLocal,
            arithmetic_.type_of(Type::pointer(Space::shared))->getPointerAddressSpace());
        arena->setAlignment(llvm::Align(kSharedAlignment));
        return arena;
      }
      default: return ir_.CreateIntrinsic(kSpecialRegisters.at(static_cast<size_t>(which)), {});
    }
  }

  Value* value(const Expr& expr) {
    llvm::Type* type = arithmetic_.type_of(expr.type());
    return std::visit(
        Overloaded{
            [&](const IntConstant& known) -> Value* {
              return llvm::ConstantInt::get(type, known.value, is_signed(expr.type().dtype));
            },
            [&](const FloatConstant& known) -> Value* {
              return llvm::ConstantFP::get(type, known.value);
            },
            [&](const Variable&) { return values_.at(expr.get()); },
            [&](Special which) { return value(which); },
            [&](const Apply& operation) { return value(expr.type(), operation); },
            [&](const Load& read) { return value(expr.type(), read); },
            [&](const Address& place) { return pointer(place.buffer, place.indices); },
        },
        expr->kind);
  }

  Value* value(Type type, const Apply& operation) {
    const auto& [op, operands] = operation;
    if (is_lazy(op) && !std::all_of(operands.begin() + 1, operands.end(), is_harmless)) {
      return choose(operands[0], op == Op::logical_or ? boolean(true) : operands[1],
                    op == Op::logical_and ? boolean(false) : operands.back());
    }
    llvm::SmallVector<Value*, 4> values;
    for (const Expr& operand : operands) values.push_back(value(operand));
    return arithmetic_.apply(op, type, operands[0].type(), values);
  }

  Value* choose(const Expr& condition, const Expr& a, const Expr& b) {
    std::vector<std::pair<Value*, BasicBlock*>> arms;
    const auto arm = [&](const Expr& expr) {
      Value* result = value(expr);
      arms.emplace_back(result, ir_.GetInsertBlock());
    };
    branch(condition, [&] { arm(a); }, [&] { arm(b); });
    llvm::PHINode* chosen = ir_.CreatePHI(arms[0].first->getType(), 2);
    for (const auto& [result, block] : arms) chosen->addIncoming(result, block);
    return chosen;
  }

  Value* pointer(const Buffer& buffer, const Exprs& indices) {
    Value* base = values_.at(buffer.get());
    if (indices.empty()) return base;
    const Type width = Type::pointer(buffer->space).bits() == 64 ? kInt64 : kInt32;
    return ir_.CreatePtrAdd(base, value(bytes_in(buffer->element, cast(width, indices[0]))));
  }

  static llvm::Align alignment(const Buffer& buffer, Type type) {
    if (buffer->space == Space::local) {
      return llvm::Align(std::min(buffer->element.bytes(), type.bytes()));
    }
    return llvm::Align(std::min(type.bytes(), 16));
  }

  Value* value(Type type, const Load& read) {
    Value* from = pointer(read.buffer, read.indices);
    llvm::LoadInst* loaded =
        ir_.CreateAlignedLoad(arithmetic_.type_of(type.is_bool() ? DType::uint8 : type), from,
                              alignment(read.buffer, type));
    if (read.location) loaded->setDebugLoc(lines_[read.location]);
    return type.is_bool() ? ir_.CreateIsNotNull(loaded) : loaded;
  }

  void store(const Buffer& buffer, const Exprs& indices, Type type, Value* stored) {
    if (type.is_bool()) stored = ir_.CreateZExt(stored, ir_.getInt8Ty());
    ir_.CreateAlignedStore(stored, pointer(buffer, indices), alignment(buffer, type));
  }

  void branch(const Expr& condition, const std::function<void()>& then,
              const std::function<void()>& otherwise) {
    Value* test = value(condition);
    const std::array arms{new_block(), new_block()};
    BasicBlock* join = new_block();
    ir_.CreateCondBr(test, arms[0], arms[1]);
    for (BasicBlock* arm : arms) {
      continue_in(arm);
      (arm == arms[0] ? then : otherwise)();
      ir_.CreateBr(join);
    }
    continue_in(join);
  }

  void emit(const Block& block) {
    const llvm::DebugLoc outer = ir_.getCurrentDebugLocation();
    for (std::span rest(block); !rest.empty();) {
      location_ = rest[0]->location;
      ir_.SetCurrentDebugLocation(lines_[location_]);
      const size_t fused = leading_wgmmas(rest);
      if (fused > 0) {
        emit(*rest[0].as<Call>(), expand_templates(rest.first(fused)));
      } else {
        std::visit([&](const auto& kind) { emit(kind); }, rest[0]->kind);
      }
      rest = rest.subspan(std::max<size_t>(fused, 1));
    }
    ir_.SetCurrentDebugLocation(outer);
  }

  void emit(const Let& let) { bind(let.variable.get(), value(let.value)); }
  void emit(const View& view) { bind(view.buffer.get(), value(view.address)); }
  void emit(const Store& write) {
    store(write.buffer, write.indices, write.value.type(), value(write.value));
  }
  void emit(const If& choice) {
    branch(choice.condition, [&] { emit(choice.then); }, [&] { emit(choice.otherwise); });
  }
  [[noreturn]] static void emit(const TileOp& /*op*/) {
    throw internal_error("a tile operation was not lowered");
  }
  [[noreturn]] static void emit(const Role& /*role*/) {
    throw internal_error("a role was not lowered");
  }

  void bind(const void* name, Value* bound) { values_[name] = bound; }

  llvm::AllocaInst* stack_bytes(int64_t count) {
    llvm::IRBuilder<> at_entry(prologue_, prologue_->begin());
    llvm::AllocaInst* storage = at_entry.CreateAlloca(llvm::ArrayType::get(ir_.getInt8Ty(), count));
    storage->setAlignment(llvm::Align(16));
    return storage;
  }

  void emit(const Allocate& made) {
    llvm::AllocaInst* storage = stack_bytes(bytes_of(made.buffer));
    // Its contents do not carry over from the last trip round an enclosing loop.
    ir_.CreateLifetimeStart(storage);
    bind(made.buffer.get(), storage);
  }

  void emit_loop_body(const Block& body, BasicBlock* next, BasicBlock* done) {
    loops_.push_back({next, done});
    emit(body);
    loops_.pop_back();
    ir_.CreateBr(next);
  }

  void emit(const For& loop) {
    Value* begin = value(loop.begin);
    Value* end = value(loop.end);
    Value* step = value(loop.step);
    if (!loop.step.constant()) emit(Assert{truth(loop.step), ""});
    Value* rises = ir_.CreateIsNotNeg(step);
    BasicBlock* before = ir_.GetInsertBlock();
    BasicBlock* body = new_block();
    BasicBlock* next = new_block();
    BasicBlock* done = new_block();
    ir_.CreateCondBr(
        ir_.CreateSelect(rises, ir_.CreateICmpSLT(begin, end), ir_.CreateICmpSGT(begin, end)), body,
        done);

    continue_in(body);
    llvm::PHINode* index = ir_.CreatePHI(begin->getType(), 2);
    index->addIncoming(begin, before);
    bind(loop.variable.get(), index);
    emit_loop_body(loop.body, next, done);

    // A longer step could overflow on its way past the end, so it is compared with what is left.
    continue_in(next);
    Value* stepped = ir_.CreateAdd(index, step);
    index->addIncoming(stepped, next);
    const auto forward = [&](Value* distance) {
      return ir_.CreateSelect(rises, distance, ir_.CreateNeg(distance));
    };
    const bool hits_end = loop.step.constant() == 1 || loop.step.constant() == -1;
    Value* goes_on = hits_end
                         ? ir_.CreateICmpNE(stepped, end)
                         : ir_.CreateICmpUGT(forward(ir_.CreateSub(end, index)), forward(step));
    llvm::Instruction* latch = ir_.CreateCondBr(goes_on, body, done);
    if (loop.unroll == Unroll::never) forbid_unrolling(latch);
    continue_in(done);
  }

  void forbid_unrolling(llvm::Instruction* latch) {
    llvm::LLVMContext& context = ir_.getContext();
    auto* hint =
        llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
    loop->replaceOperandWith(0, loop);
    latch->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  void emit(const While& loop) {
    BasicBlock* test = new_block();
    BasicBlock* body = new_block();
    BasicBlock* done = new_block();
    ir_.CreateBr(test);
    continue_in(test);
    ir_.CreateCondBr(value(loop.condition), body, done);
    continue_in(body);
    emit_loop_body(loop.body, test, done);
    continue_in(done);
  }

  void emit(Jump jump) {
    if (jump == Jump::exit_thread) {
      ir_.CreateRetVoid();
    } else {
      ir_.CreateBr(jump == Jump::break_loop ? loops_.back().done : loops_.back().next);
    }
    continue_in(new_block());
  }

  void emit(const Assert& check) {
    branch(
        check.condition, [] {},
        [&] {
          if (check.message.empty()) {
            ir_.CreateIntrinsic(Intrinsic::trap, {});
          } else {
            calls_.fail(check.message, location_);
          }
        });
  }

  void emit(const Call& call) {
    if (call.instruction->name != kPrintf) return emit(call, expand_template(call));
    calls_.print(call, stack_bytes(8 * std::ssize(*argument<Exprs>(call, "values")) + 8));
  }

  void emit(const Call& call, const InlineAssembly& assembly) {
    const std::vector<Value*> results = calls_.assemble(call, assembly);
    auto result = results.begin();
    if (call.result) bind(call.result.get(), *result++);
    for (const auto& [array, element, type] : assembly.outputs) {
      store(array, {integer(element)}, type, *result++);
    }
  }

  struct LoopExits {
    BasicBlock* next;
    BasicBlock* done;
  };

  const Kernel& kernel_;
  llvm::IRBuilder<> ir_;
  Arithmetic arithmetic_;
  Calls calls_;
  llvm::Function& function_;
  LineTable lines_;
  BasicBlock* prologue_;
  Location location_;
  std::unordered_map<const void*, Value*> values_;  // of variables, and the addresses of buffers
  std::unordered_map<Special, Value*> specials_;
  std::vector<LoopExits> loops_;
};

}  // namespace

std::vector<Location> emit_kernel(const Kernel& kernel, const Entry& entry, const Target& target,
                                  llvm::Module& module) {
  return Emitter(kernel, entry, target, module).emit();
}

}  // namespace ww::compiler
