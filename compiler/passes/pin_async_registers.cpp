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
#include <unordered_map>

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

bool starts_work(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->starts != AsyncUnit::none;
}

class Pinner {
 public:
  explicit Pinner(const Kernel& kernel) {
    size_t position = 0;
    Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
      ++position;
      for_each_use(
          stmt, [](const Expr& /*variable*/) {},
          [&](const Buffer& buffer) {
            if (buffer->space != Space::local || buffer->is_scalar) return;
            arrays_[known.storage(buffer).root].last_use = position;
          });
      if (starts_work(stmt)) record(*stmt.as<Call>(), known);
    });
  }

  Block pin(const Block& block) {
    const auto outer = std::ssize(live_);
    Block out;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt& stmt = block[i];
      ++position_;
      if (const auto* made = stmt.as<Allocate>();
          made && !is_live(made->buffer) && !arrays_[made->buffer].spans.empty()) {
        live_.push_back(made->buffer);
      }
      const Instruction* row = stmt.as<Call>() ? stmt.as<Call>()->instruction : nullptr;
      if (row != nullptr && row->prepares != AsyncUnit::none) {
        emit_pins(used_before_next_fence(std::span(block).subspan(i + 1)), row->prepares, stmt,
                  out);
      }
      out.push_back(map_blocks(stmt, [&](const Block& inner) { return pin(inner); }));
      if (row != nullptr && row->awaits != AsyncUnit::none) {
        emit_pins(written_spans(), row->awaits, stmt, out);
      }
      // Those of this block go once nothing more uses them, or every wait would pin them all.
      const auto is_finished = [&](const Buffer& root) {
        return std::max(arrays_[root].last_use, arrays_[nullptr].last_use) <= position_;
      };
      live_.erase(std::remove_if(live_.begin() + outer, live_.end(), is_finished), live_.end());
    }
    live_.resize(outer);
    return out;
  }

 private:
  struct Array {
    Spans spans;
    size_t last_use = 0;  // counting statements, parents first
  };

  bool is_live(const Buffer& root) const { return std::ranges::count(live_, root) != 0; }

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
      add(arrays_[storage.root].spans, span);
      add(of_call_[&call], span);
    }
  }

  Spans used_before_next_fence(std::span<const Stmt> rest) {
    Spans spans;
    for (const Stmt& next : rest) {
      if (next.as<Call>() && next.as<Call>()->instruction->prepares != AsyncUnit::none) break;
      walk(Block{next}, [&](const Stmt& stmt) {
        if (!starts_work(stmt)) return;
        for (const Span& span : of_call_[stmt.as<Call>()]) add(spans, span);
      });
    }
    return spans;
  }

  Spans written_spans() {
    Spans spans;
    for (const Buffer& root : live_) {
      std::ranges::copy_if(arrays_[root].spans, std::back_inserter(spans), &Span::is_written);
    }
    return spans;
  }

  void emit_pins(const Spans& spans, AsyncUnit unit, const Stmt& at, Block& out) const {
    for (const Span& span : spans) {
      if (span.unit != unit || !is_live(span.root)) continue;
      const int bits = span.root->element.bits();
      const Region registers{span.root,
                             {{integer(span.first_bit / bits), integer(span.bits / bits)}}};
      out.emplace_back(make_call("ptx.pin", {{registers}}), at->location);
    }
  }

  std::unordered_map<Buffer, Array> arrays_;  // by root, which is null where it is unknown
  std::unordered_map<const Call*, Spans> of_call_;
  std::vector<Buffer> live_;  // in scope, worked on in the background, and yet to be used
  size_t position_ = 0;
};

}  // namespace

void pin_async_registers(Kernel& kernel, const Target& /*target*/) {
  if (has_any(kernel.body, starts_work)) kernel.body = Pinner(kernel).pin(kernel.body);
}

}  // namespace ww::compiler
