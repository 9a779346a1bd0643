#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/overlap.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/clipping.h"
#include "compiler/tile/threads.h"

namespace ww::compiler {
namespace {

using Family = TileOperation::Family;

// The operands that only some rules for a copy act on, and that no other may pass over.
constexpr auto kOptions =
    std::to_array<std::string_view>({"mbar", "cta_mask", "cta_group", "use_tma_reduce",
                                     "remote_cta_id", "cache_hint", "gather4", "tf32"});

struct Rule {
  Family family;
  std::string_view name;  // what `dispatch=` selects it by
  Lowering (*lower)(const TileSite&);
  std::array<std::string_view, kOptions.size()> options;  // those that it acts on
};

// The best first.
constexpr auto kRules = std::to_array<Rule>({
    {Family::copy, "ldstmatrix", copy_with_matrix_moves},
    {Family::copy, "registers", copy_registers},
    {Family::copy, "relayout", copy_between_layouts},
    {Family::copy, "memory", copy_memory},
    {Family::copy, "tmem", copy_tensor_memory_and_wait},
    {Family::copy_async, "tmem", copy_tensor_memory},
    {Family::copy_async, "ldgsts", copy_with_cp_async, {"cache_hint"}},
    {Family::copy_async,
     "tma",
     copy_with_tma,
     {"mbar", "cta_mask", "cta_group", "use_tma_reduce", "cache_hint", "gather4", "tf32"}},
    {Family::copy_async, "dsmem", copy_to_peer, {"mbar", "remote_cta_id"}},
    {Family::copy_async, "tcgen05.cp", copy_to_tensor_memory, {"cta_group"}},
    {Family::gemm, "tcgen05", gemm_with_tcgen05_and_wait},
    {Family::gemm, "wgmma", gemm_with_wgmma_and_wait},
    {Family::gemm, "mma", gemm_with_mma_sync},
    {Family::gemm, "fma", gemm_with_fma},
    {Family::gemm_async, "tcgen05", gemm_with_tcgen05},
    {Family::gemm_async, "wgmma", gemm_with_wgmma},
    {Family::gemm_async, "mma", gemm_async_with_mma_sync},
    {Family::elementwise, "registers", elementwise_in_registers},
    {Family::elementwise, "memory", elementwise_in_memory},
    {Family::reduction, "registers", reduce_in_registers},
    {Family::reduction, "memory", reduce_in_memory},
    {Family::scan, "registers", scan_in_registers},
});

bool selects(const std::string* dispatch, const Rule& rule) {
  if (dispatch == nullptr || *dispatch == rule.name) return true;
  return rule.name == "tma" && (*dispatch == "tma_auto" || *dispatch == "tma_explicit");
}

// No rule could mend these, so they are errors and not refusals.
void check_copy(const TileSite& site) {
  const Tile dst = make_tile(site.region("dst"), site.known);
  const Tile src = make_tile(site.region("src"), site.known);
  if (dst.buffer->element != src.buffer->element) {
    throw error("this copies {} from {} into {}, which holds {}", to_string(src.buffer->element),
                src.name(), dst.name(), to_string(dst.buffer->element))
        .with_fix("a copy keeps the bits: convert with Tx.cast");
  }
  if (adds_atomically(site.op) && dst.space() != Space::global && dst.space() != Space::shared) {
    throw error("atomic_add is for global and shared memory, and {} is in neither", dst.name())
        .with_fix("use Tx.add");
  }
  if (const auto* rows = argument<Exprs>(site.op, "gather4")) {
    if (rows->size() == 4 && src.rank() == 1 && dst.shape == Shape{4, src.shape[0]}) return;
    throw error("this gathers {} rows like a {} tile of {} into a {} tile of {}", rows->size(),
                src.shape_text(), src.name(), dst.shape_text(), dst.name())
        .with_fix("give four row numbers, one row of {}, and four as long of {}", src.name(),
                  dst.name());
  }
  if (product(dst.shape) != product(src.shape)) {
    throw error("this copies a {} tile of {} into a {} tile of {}", src.shape_text(), src.name(),
                dst.shape_text(), dst.name())
        .with_fix("slice both to one shape");
  }
}

// A CTA may end in part of a group, such as a loader's one warp, if that cannot get here.
void check_groups_are_whole(const TileSite& site) {
  const int threads = site.kernel.threads();
  const int spare = threads % site.threads();
  const Wide last =
      std::min(site.known.facts(special(Special::thread_rank)).most,
               (site.known.facts(special(Special::warp_rank)).most + 1) * kWarpThreads - 1);
  if (last < threads - spare) return;
  throw error("Tx.{} takes {} threads, but the CTA's last {} get here alone",
              name_of(site.op.scope), site.threads(), spare)
      .with_fix("give the CTA a multiple of {} threads, or use a narrower scope", site.threads());
}

void check_options(const TileOp& op, const Rule& rule) {
  if (rule.family != Family::copy_async) return;
  for (const std::string_view option : kOptions) {
    const auto* word = argument<std::string>(op, option);
    const bool is_given = argument<Expr>(op, option) || argument<Exprs>(op, option) ||
                          (word != nullptr && *word != "1" && *word != "False");
    if (!is_given || std::ranges::count(rule.options, option) > 0) continue;
    throw error("this copy is made by '{}', which takes no {}=", rule.name, option)
        .with_fix("leave {}= out", option);
  }
}

// An operation's numbers and starts are read once, before it writes anything. This gives the
// operation on names for those that it could otherwise change, if it has any.
std::optional<Block> with_operands_read(const TileSite& site) {
  const Region& dst = site.region("dst");
  Builder code = site.builder();
  bool has_any = false;
  bool clashes = false;
  const Stmt named = map_exprs(Stmt(site.op, site.location), [&](const Expr& expr) {
    bool is_exposed = false;
    walk(expr, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      if (read == nullptr) return;
      const Aliasing aliasing =
          aliasing_of(dst, region_at(read->buffer, read->indices, node.type()), site.known);
      const bool is_local = read->buffer->space == Space::local;
      is_exposed |= !is_local || aliasing.overlap != Overlap::none;
      clashes |= !is_local && needs_ordering(aliasing, site.threads() == 1, site.kernel);
    });
    has_any |= is_exposed;
    return is_exposed ? code.let("operand", expr) : expr;
  });
  if (!has_any) return std::nullopt;
  if (clashes) synchronise(site.op.scope, code);
  code.emit_all({named});
  return code.close();
}

}  // namespace

Builder TileSite::builder() const {
  Builder code;
  code.location = location;
  return code;
}

int TileSite::threads() const { return threads_in(op.scope, kernel); }
Expr TileSite::thread() const { return thread_in(op.scope, kernel); }

std::optional<Refusal> TileSite::lacks(Feature feature) const {
  if (target.has(feature)) return std::nullopt;
  return refuse("needs {}, but the target is {}", targets_with(feature), target.name);
}

Argument cache_policy(const TileSite& site, Builder& code) {
  const auto* hint = argument<std::string>(site.op, "cache_hint");
  return hint != nullptr ? Argument(code.call("ptx.createpolicy", {{*hint}})) : Argument();
}

Block lower(const TileSite& site) {
  const Family family = site.op.operation->family;
  if (family == Family::copy || family == Family::copy_async) check_copy(site);
  if (site.op.scope == Scope::cluster) {
    throw error("{} takes only tile values", spelling_of(site.op));
  }
  check_groups_are_whole(site);

  const bool is_product = family == Family::gemm || family == Family::gemm_async;
  if (!is_product) {
    if (auto block = with_operands_read(site)) return *std::move(block);
  }

  const auto* dispatch = argument<std::string>(site.op, "dispatch");
  CompileError failure = error("no instruction can perform this {}", spelling_of(site.op));
  std::vector<std::string_view> names;
  for (const Rule& rule : kRules) {
    if (rule.family != family) continue;
    names.push_back(rule.name);
    if (!selects(dispatch, rule)) continue;
    const Lowering lowering = rule.lower(site);
    if (lowering) {
      check_options(site.op, rule);
      // What the asynchronous units are given is the checker's to watch, as indices are.
      const bool is_by_threads =
          rule.name == "ldgsts" || (family != Family::copy_async && !is_product);
      Block checked = is_by_threads ? edge_checks(site) : Block();
      append(checked, *lowering);
      return checked;
    }
    failure.notes.push_back(fmt::format("{}: {}", rule.name, lowering.refusal().reason));
  }
  if (failure.notes.empty()) {
    throw error("{} has no dispatch '{}'", spelling_of(site.op), *dispatch)
        .with_fix("leave it out, or choose from {}", fmt::join(names, ", "));
  }
  throw std::move(failure).with_fix(
      "change the scope, a layout or the target so that one of these holds");
}

}  // namespace ww::compiler
