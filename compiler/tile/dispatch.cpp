#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/printer.h"
#include "compiler/tile/lowering.h"
#include "compiler/tile/tile.h"

namespace ww::compiler {
namespace {

using Family = TileOperation::Family;

// The operands that change what a copy means. The others are hints, which a rule may pass over.
constexpr std::array<std::string_view, 4> kOptions{"mbar", "cta_mask", "use_tma_reduce",
                                                   "remote_cta_id"};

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
    {Family::copy, "memory", copy_memory},
    {Family::copy_async, "tmem", copy_tensor_memory},
    {Family::copy_async, "ldgsts", copy_with_cp_async},
    {Family::copy_async, "tma", copy_with_tma, {"mbar", "cta_mask", "use_tma_reduce"}},
    {Family::copy_async, "dsmem", copy_to_peer, {"mbar", "remote_cta_id"}},
    {Family::copy_async, "tcgen05.cp", copy_to_tensor_memory},
    {Family::gemm_async, "tcgen05", gemm_with_tcgen05},
    {Family::gemm_async, "wgmma", gemm_with_wgmma},
    {Family::elementwise, "registers", elementwise_in_registers},
    {Family::elementwise, "memory", elementwise_in_memory},
    {Family::reduction, "registers", reduce_in_registers},
    {Family::reduction, "memory", reduce_in_memory},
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
  if (product(dst.shape) != product(src.shape)) {
    throw error("this copies a {} tile of {} into a {} tile of {}", src.shape_text(), src.name(),
                dst.shape_text(), dst.name())
        .with_fix("slice both to one shape");
  }
}

// Whether two regions are known to share an element without being the same region.
bool overlap_in_part(const Region& a, const Region& b, const Analyzer& known) {
  if (a.buffer != b.buffer) return false;
  bool differ = false;
  for (size_t d = 0; d < a.slices.size(); ++d) {
    const auto shift = constant_value(b.slices[d].start - a.slices[d].start, known);
    const auto a_extent = constant_value(a.slices[d].extent, known);
    const auto b_extent = constant_value(b.slices[d].extent, known);
    if (!shift || !a_extent || !b_extent || *shift >= *a_extent || *shift <= -*b_extent)
      return false;
    differ |= shift != 0 || a_extent != b_extent;
  }
  return differ;
}

// A result in memory is stored as it is made, and so would change what is still to be read.
void check_overlap(const TileSite& site) {
  const Region& dst = site.region("dst");
  if (dst.buffer->space == Space::local) return;
  for (const Argument& argument : site.op.arguments) {
    const auto* src = std::get_if<Region>(&argument);
    if (src == nullptr || !overlap_in_part(dst, *src, site.known)) continue;
    throw error("this writes {} while it reads {}, which overlaps it", to_source(dst),
                to_source(*src))
        .with_fix("write to another buffer, or copy the source to registers first");
  }
}

void check_options(const TileOp& op, const Rule& rule) {
  for (const std::string_view option : kOptions) {
    const bool is_given = argument<Expr>(op, option) || argument<std::string>(op, option);
    if (!is_given || std::ranges::count(rule.options, option) > 0) continue;
    throw error("this copy is made by '{}', which takes no {}=", rule.name, option)
        .with_fix("leave {}= out", option);
  }
}

}  // namespace

Builder TileSite::builder() const {
  Builder code;
  code.location = location;
  return code;
}

int TileSite::threads() const {
  const std::array counts{1, kWarpThreads, kWarpgroupThreads, kernel.threads()};
  return counts[static_cast<size_t>(op.scope)];
}

Expr TileSite::thread() const {
  return op.scope == Scope::thread ? integer(0) : special(Special::thread_rank) % threads();
}

std::optional<Refusal> TileSite::lacks(Feature feature) const {
  if (target.has(feature)) return std::nullopt;
  return refuse("needs {}, but the target is {}", targets_with(feature), target.name);
}

Block lower(const TileSite& site) {
  const Family family = site.op.operation->family;
  if (family == Family::copy || family == Family::copy_async) check_copy(site);
  if (family != Family::copy_async && family != Family::gemm_async) check_overlap(site);
  if (site.kernel.threads() % site.threads() != 0) {
    throw error("{} takes {} threads, but the CTA has {}", spelling_of(site.op), site.threads(),
                site.kernel.threads())
        .with_fix("give the CTA a multiple of {} threads, or use a narrower scope", site.threads());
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
      return *lowering;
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
