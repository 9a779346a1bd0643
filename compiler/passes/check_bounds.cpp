// Refuses an access that is out of bounds on every run, and changes nothing.
//
// Before: loops are unrolled, and dead branches gone.
// A global tile may hang over its tensor's edge, where it is clipped.
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/passes/passes.h"

namespace ww::compiler {
namespace {

void check(const Buffer& buffer, size_t dimension, const Expr& index, Wide extent,
           const Analyzer& known) {
  const Expr start = without_slices(index);
  const Facts first = known.facts(start);
  const auto size = buffer->shape[dimension].constant();
  if (first.most >= 0 && (!size || first.least + extent <= *size)) return;
  const std::string place =
      extent == 1
          ? "index " + to_source(start)
          : fmt::format("{} elements from {} on", static_cast<int64_t>(extent), to_source(start));
  throw error("dimension {} of {} has {} elements, so {} is out of bounds", dimension, buffer->name,
              to_source(buffer->shape[dimension]), place)
      .with_fix("{}", first.most < 0 ? "count from the start: negative indices do not wrap here"
                                     : "index within the shape");
}

void check(const Buffer& buffer, const Exprs& indices, const Analyzer& known) {
  for (size_t i = 0; i < indices.size(); ++i) check(buffer, i, indices[i], 1, known);
}

// The operands that a condition guards may never be evaluated.
void check(const Expr& expr, const Analyzer& known) {
  if (const auto* read = expr.as<Load>()) {
    located(read->location, [&] { check(read->buffer, read->indices, known); });
  }
  const auto* operation = expr.as<Apply>();
  if (operation != nullptr && is_lazy(operation->op)) {
    return check(operation->operands[0], known);
  }
  for (const Expr& child : children(expr)) check(child, known);
}

}  // namespace

void check_bounds(Kernel& kernel, const Target& /*target*/) {
  Context::walk(kernel, [](const Stmt& stmt, const Analyzer& known) {
    if (const auto* store = stmt.as<Store>()) check(store->buffer, store->indices, known);
    for_each_expr(stmt, [&](const Expr& expr) { check(expr, known); });
    for_each_region(stmt, [&](const Region& region) {
      for (size_t i = 0; region.buffer->space != Space::global && i < region.slices.size(); ++i) {
        const auto& [start, extent] = region.slices[i];
        check(region.buffer, i, start, std::max<Wide>(known.facts(extent).least, 1), known);
      }
    });
  });
}

}  // namespace ww::compiler
