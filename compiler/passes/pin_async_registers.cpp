// Ties registers to the fences and waits that govern them.
//
// LLVM takes a wgmma's or tcgen05.ld's results to be ready at once, so it would move their uses
// above the wait; and it would sink the arithmetic that feeds a wgmma below the fence. A pin is an
// empty instruction that claims to change the registers, and so holds such code on its side.
//
// Before: buffers are flat, and spans of registers are constants.
//
//   wgmma.fence(); wgmma(d)   =>   pin(d); wgmma.fence(); wgmma(d)
//   wgmma.wait_group(0)            wgmma.wait_group(0); pin(d)
#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// Words of an allocation that a unit works on.
struct Span {
  AsyncUnit unit = AsyncUnit::none;
  bool is_written = false;
  Buffer root;
  int64_t first_bit = 0;
  int64_t bits = 0;
  bool operator==(const Span&) const = default;
};
using Spans = std::vector<Span>;

void add(Spans& spans, const Span& span) {
  if (std::ranges::count(spans, span) == 0) spans.push_back(span);
}

class Pinner {
 public:
  explicit Pinner(const Kernel& kernel) {
    Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
      if (const auto* call = stmt.as<Call>();
          call && call->instruction->starts != AsyncUnit::none) {
        record(*call, known);
      }
    });
  }

  Block pin(const Block& block) {
    const size_t outer = in_scope_.size();
    Block out;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt& stmt = block[i];
      if (const auto* made = stmt.as<Allocate>()) in_scope_.push_back(made->buffer);
      const Instruction* row = stmt.as<Call>() ? stmt.as<Call>()->instruction : nullptr;
      if (row != nullptr && row->prepares != AsyncUnit::none) {
        emit_pins(used_before_next_fence(std::span(block).subspan(i + 1)), row->prepares, false,
                  stmt, out);
      }
      out.push_back(map_blocks(stmt, [&](const Block& inner) { return pin(inner); }));
      if (row != nullptr && row->awaits != AsyncUnit::none) {
        emit_pins(all_, row->awaits, true, stmt, out);
      }
    }
    in_scope_.resize(outer);
    return out;
  }

 private:
  void record(const Call& call, const Analyzer& known) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const auto* region = std::get_if<Region>(&call.arguments[i]);
      if (region == nullptr) continue;
      const Storage storage = known.storage(region->buffer);
      const auto offset = storage.root ? constant_value(storage.byte_offset, known) : std::nullopt;
      const int64_t first_bit = offset.value_or(0) * 8 + *region->slices[0].start.constant() *
                                                             region->buffer->element.bits();
      if (!offset || first_bit % 32 != 0 || storage.root->element.bits() > 32) {
        throw error(
            "T.{} works on {} in the background, so it must be whole registers at a constant place "
            "in an array of 32-bit or narrower elements",
            call.instruction->name, region->buffer->name);
      }
      const Span span{call.instruction->starts,
                      call.instruction->operands[i].access != Access::reads, storage.root,
                      first_bit, int64_t{32} * register_count(*region)};
      add(all_, span);
      add(of_call_[&call], span);
    }
  }

  Spans used_before_next_fence(std::span<const Stmt> rest) {
    Spans spans;
    for (const Stmt& next : rest) {
      if (next.as<Call>() && next.as<Call>()->instruction->prepares != AsyncUnit::none) break;
      walk(Block{next}, [&](const Stmt& stmt) {
        for (const Span& span : of_call_[stmt.as<Call>()]) add(spans, span);
      });
    }
    return spans;
  }

  void emit_pins(const Spans& spans, AsyncUnit unit, bool only_written, const Stmt& at,
                 Block& out) const {
    for (const Span& span : spans) {
      if (span.unit != unit || (only_written && !span.is_written) ||
          std::ranges::count(in_scope_, span.root) == 0) {
        continue;
      }
      const int bits = span.root->element.bits();
      const Region registers{span.root,
                             {{integer(span.first_bit / bits), integer(span.bits / bits)}}};
      out.emplace_back(make_call("ptx.pin", {{registers}}), at->location);
    }
  }

  Spans all_;
  std::unordered_map<const Call*, Spans> of_call_;
  std::vector<Buffer> in_scope_;
};

}  // namespace

void pin_async_registers(Kernel& kernel, const Target& /*target*/) {
  kernel.body = Pinner(kernel).pin(kernel.body);
}

}  // namespace ww::compiler
