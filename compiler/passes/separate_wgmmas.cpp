// Puts a fence between two wgmmas that may have the same operands.
//
// ptxas 13.0 takes the second of two such instructions for a common subexpression of the first and
// drops it, although each adds to the accumulator. It does not look across a wgmma.fence.
//
// After: between two fences, any two wgmmas have an operand that is known to differ.
//
//   wgmma(d, a, b); wgmma(d, a, b)   =>   wgmma(d, a, b); wgmma.fence(); wgmma(d, a, b)
#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// The wgmmas that may have been issued since the last fence.
using Unfenced = std::vector<const Call*>;

// The part of a descriptor that holds its address.
Expr address_part(const Expr& descriptor) {
  const Apply* packed = match(descriptor, Op::reinterpret);
  const Apply* words = packed != nullptr ? match(packed->operands[0], Op::vector) : nullptr;
  return words != nullptr ? words->operands[0] : descriptor;
}

bool are_apart(const Call& first, const Call& second, std::string_view operand) {
  const auto* span = argument<Region>(first, operand);
  if (const auto* other = argument<Region>(second, operand); span && other) {
    return span->buffer == other->buffer && !equal(span->slices[0].start, other->slices[0].start);
  }
  const Expr* a = argument<Expr>(first, operand);
  const Expr* b = argument<Expr>(second, operand);
  return a && b && simplify(address_part(*a) - address_part(*b)).constant().value_or(0) != 0;
}

Block separate(const Block& block, Unfenced& unfenced) {
  Block out;
  for (const Stmt& stmt : block) {
    const auto* call = stmt.as<Call>();
    if (call != nullptr && call->instruction->prepares == AsyncUnit::wgmma) unfenced.clear();
    if (call != nullptr && call->instruction->starts == AsyncUnit::wgmma) {
      const auto differs = [&](const Call* earlier) {
        return are_apart(*earlier, *call, "b") || are_apart(*earlier, *call, "a") ||
               are_apart(*earlier, *call, "d");
      };
      if (!std::ranges::all_of(unfenced, differs)) {
        out.emplace_back(make_call("ptx.wgmma.fence", {}), stmt->location);
        unfenced.clear();
      }
      unfenced.push_back(call);
    }
    if (blocks_of(stmt).empty()) {
      out.push_back(stmt);
      continue;
    }
    const Unfenced before = unfenced;
    walk(Block{stmt}, [&](const Stmt& inner) {
      const auto* each = inner.as<Call>();
      if (each != nullptr && each->instruction->starts == AsyncUnit::wgmma) {
        unfenced.push_back(each);
      }
    });
    out.push_back(map_blocks(stmt, [&](const Block& inner) {
      // ptxas unrolls loops, so a body may follow any of its own wgmmas.
      Unfenced within = stmt.as<If>() ? before : unfenced;
      return separate(inner, within);
    }));
  }
  return out;
}

}  // namespace

void separate_wgmmas(Kernel& kernel, const Target& /*target*/) {
  Unfenced unfenced;
  kernel.body = separate(kernel.body, unfenced);
}

}  // namespace ww::compiler
