#include "compiler/codegen/emitter.h"

#include <algorithm>

#include "compiler/analysis/accumulators.h"
#include "compiler/codegen/calls.h"
#include "compiler/codegen/entry_point.h"
#include "compiler/codegen/flow.h"
#include "compiler/codegen/notes.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"

namespace ww::compiler {
namespace {

using llvm::Value;
using Label = Flow::Label;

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

bool is_awaited_load(std::span<const Stmt> statements) {
  const auto* load = statements[0].as<Call>();
  const auto* wait = statements.size() > 1 ? statements[1].as<Call>() : nullptr;
  return load != nullptr && load->instruction->starts == AsyncUnit::tmem_load && wait != nullptr &&
         wait->instruction->awaits == AsyncUnit::tmem_load;
}

bool is_pin(const Call* call) { return call != nullptr && call->instruction->name == "ptx.pin"; }

class Emitter {
 public:
  Emitter(const Kernel& kernel, const Entry& entry, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        ir_(module.getContext()),
        arithmetic_(ir_, target),
        function_(declare(kernel, entry, arithmetic_, module)),
        lines_(function_, kernel.location),
        locals_(kernel.body, arithmetic_),
        flow_(ir_, locals_),
        value_(kernel, entry, function_, ir_, arithmetic_, lines_, locals_, flow_),
        calls_(ir_, arithmetic_, value_),
        notes_(kernel.body, ir_, locals_, value_) {}

  std::vector<Location> emit() && {
    emit(kernel_.body);
    ir_.CreateRetVoid();
    flow_.erase_unused_phis();
    return lines_.finish();
  }

 private:
  void emit(const Block& block) {
    const llvm::DebugLoc outer = ir_.getCurrentDebugLocation();
    for (std::span rest(block); !rest.empty();) {
      location_ = rest[0]->location;
      ir_.SetCurrentDebugLocation(lines_[location_]);
      rest = rest.subspan(emit_leading(rest));
    }
    ir_.SetCurrentDebugLocation(outer);
  }

  // Gives how many statements it has taken.
  size_t emit_leading(std::span<const Stmt> statements) {
    if (const size_t count = leading_wgmmas(statements)) {
      emit_wgmmas(statements.first(count));
      return count;
    }
    if (is_awaited_load(statements)) return emit_awaited_load(statements);
    std::visit([&](const auto& kind) { emit(kind); }, statements[0]->kind);
    return 1;
  }

  void emit(const Let& let) { value_.bind(let.variable, value_(let.value)); }
  void emit(const View& view) {
    if (!locals_.bind(view)) value_.bind(view.buffer, value_(view.address));
  }
  void emit(const Store& write) {
    value_.store(write.buffer, write.indices[0], write.value.type(), value_(write.value));
  }
  void emit(const If& choice) {
    flow_.branch(
        value_(choice.condition), [&] { emit(choice.then); }, [&] { emit(choice.otherwise); });
  }
  [[noreturn]] static void emit(const TileOp& /*op*/) {
    throw internal_error("a tile operation was not lowered");
  }
  [[noreturn]] static void emit(const Role& /*role*/) {
    throw internal_error("a role was not lowered");
  }

  void emit(const Allocate& made) {
    if (!locals_.bind(made)) {
      llvm::AllocaInst* storage = value_.stack_bytes(bytes_of(made.buffer));
      // Its contents do not carry over from the last trip round an enclosing loop.
      ir_.CreateLifetimeStart(storage);
      value_.bind(made.buffer, storage);
    }
    notes_.unwritten(made.buffer);
  }

  void emit_loop_body(const Block& body, Label& next, Label& done) {
    loops_.push_back({&next, &done});
    emit(body);
    loops_.pop_back();
    flow_.jump(next);
  }

  void emit(const For& loop) {
    Value* begin = value_(loop.begin);
    Value* end = value_(loop.end);
    Value* step = value_(loop.step);
    if (!loop.step.constant()) emit(Assert{truth(loop.step), ""});
    Value* rises = ir_.CreateIsNotNeg(step);
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    Label body = flow_.label();
    Label next = flow_.label();
    Label done = flow_.label();
    Value* can_fall = ir_.CreateICmpSGT(begin, end);
    flow_.jump(ir_.CreateSelect(rises, ir_.CreateICmpSLT(begin, end), can_fall), body, done);

    flow_.place_loop(body, loop.body);
    llvm::PHINode* index = ir_.CreatePHI(begin->getType(), 2);
    index->addIncoming(begin, before);
    value_.bind(loop.variable, index);
    emit_loop_body(loop.body, next, done);

    // A longer step could overflow on its way past the end, so it is compared with what is left.
    flow_.place(next);
    Value* stepped = ir_.CreateAdd(index, step);
    index->addIncoming(stepped, ir_.GetInsertBlock());
    const auto forward = [&](Value* distance) {
      return ir_.CreateSelect(rises, distance, ir_.CreateNeg(distance));
    };
    const auto has_room_for = [&](Value* stride) {
      return ir_.CreateICmpUGT(forward(ir_.CreateSub(end, index)), stride);
    };
    const bool hits_end = loop.step.constant() == 1 || loop.step.constant() == -1;
    Value* goes_on = hits_end ? ir_.CreateICmpNE(stepped, end) : has_room_for(forward(step));
    llvm::Instruction* latch = flow_.jump(goes_on, body, done);
    if (loop.unroll == Unroll::never) forbid_unrolling(latch);
    flow_.place(done);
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
    Label test = flow_.label();
    Label body = flow_.label();
    Label done = flow_.label();
    flow_.jump(test);
    flow_.place_loop(test, loop.body);
    flow_.jump(value_(loop.condition), body, done);
    flow_.place(body);
    emit_loop_body(loop.body, test, done);
    flow_.place(done);
  }

  void emit(Jump jump) {
    if (jump == Jump::exit_thread) {
      ir_.CreateRetVoid();
    } else {
      flow_.jump(jump == Jump::break_loop ? *loops_.back().done : *loops_.back().next);
    }
    flow_.place_unreachable();
  }

  void emit(const Assert& check) {
    flow_.branch(
        value_(check.condition), [] {},
        [&] {
          if (check.message.empty()) {
            ir_.CreateIntrinsic(llvm::Intrinsic::trap, {});
          } else {
            calls_.fail(check.message, location_);
          }
        });
  }

  void emit(const Call& call) {
    if (call.instruction->name == kPrintf) return calls_.print(call);
    if (call.instruction->name == kNoteIndex) return notes_.index(call);
    if (is_pin(&call)) return emit_pin(call);
    emit(call, expand_template(call));
  }

  void emit_wgmmas(std::span<const Stmt> wgmmas) {
    for (const Stmt& stmt : wgmmas) {
      if (!fresh_starts_.contains(stmt.as<Call>())) continue;
      for (const auto& [array, element, type] : expand_template(*stmt.as<Call>()).outputs) {
        value_.store(array, integer(element), type,
                     llvm::UndefValue::get(arithmetic_.type_of(type)));
      }
    }
    emit(*wgmmas[0].as<Call>(), expand_templates(wgmmas));
  }

  // A load and its wait become one piece of assembly, whose results then need no pin.
  size_t emit_awaited_load(std::span<const Stmt> statements) {
    const auto registers_of = [&](const Call& call) {
      const Region& span = *argument<Region>(call, "registers");
      return std::pair(locals_.find(span.buffer, span.slices[0].start), register_count(span));
    };
    const Call& load = *statements[0].as<Call>();
    emit(load, expand_templates(statements.first(2)));
    const auto loaded = registers_of(load);
    size_t count = 2;
    for (; count < statements.size() && is_pin(statements[count].as<Call>()); ++count) {
      const Call& pin = *statements[count].as<Call>();
      if (loaded.first == nullptr || registers_of(pin) != loaded) emit_pin(pin);
    }
    return count;
  }

  // In pieces, since LLVM's time grows with the square of an assembly's operands.
  void emit_pin(Call pin) {
    auto& [array, slices] = std::get<Region>(pin.arguments[0]);
    const int64_t piece = 16 * 32 / array->element.bits();
    const int64_t end = *slices[0].start.constant() + *slices[0].extent.constant();
    for (int64_t start = *slices[0].start.constant(); start < end; start += piece) {
      slices[0] = {integer(start), integer(std::min(piece, end - start))};
      emit(pin, expand_template(pin));
    }
  }

  void emit(const Call& call, const InlineAssembly& assembly) {
    const std::vector<Value*> results = calls_.assemble(call, assembly);
    auto result = results.begin();
    if (call.result) value_.bind(call.result, *result++);
    for (const auto& [array, element, type] : assembly.outputs) {
      value_.store(array, integer(element), type, *result++);
    }
  }

  struct LoopExits {
    Label* next;
    Label* done;
  };

  const Kernel& kernel_;
  llvm::IRBuilder<> ir_;
  Arithmetic arithmetic_;
  llvm::Function& function_;
  LineTable lines_;
  Locals locals_;
  Flow flow_;
  Values value_;
  Calls calls_;
  Notes notes_;
  std::unordered_set<const Call*> fresh_starts_ = fresh_starts(kernel_.body);
  Location location_;
  std::vector<LoopExits> loops_;
};

}  // namespace

std::vector<Location> emit_kernel(const Kernel& kernel, const Entry& entry, const Target& target,
                                  llvm::Module& module) {
  return Emitter(kernel, entry, target, module).emit();
}

}  // namespace ww::compiler
