#include "runtime/sim/machine/register_marks.h"

#include "runtime/sim/machine/warp.h"

namespace ww::sim {
namespace {

void report_wgmma_in_flight(Warp& warp, Lanes lanes, Touch touch) {
  Witness issuer = warp.witness(kAllLanes);
  issuer.site = warp.units.wgmma.last_site;
  warp.report({Rule::register_in_flight,
               "a register is used while a wgmma that owns it may still be running",
               {{warp.witness(lanes), touch == Touch::read ? "reads it" : "writes it", touch},
                {issuer, "issued its last wgmma", Touch::write}},
               {},
               "retire that wgmma first, with wgmma.commit_group and wgmma.wait_group"});
}

// The hardware's scoreboard holds the use back, so the load is over from here on.
void finish_tmem_load_by_use(Warp& warp, Lanes lanes) {
  Pipe& loads = *warp.units.tmem_loads;
  Witness issuer = warp.witness(kAllLanes);
  issuer.site = loads.last_site;
  warp.report({Rule::tmem_load_wait,
               "the result of a tcgen05.ld is used before the load is waited for",
               {{warp.witness(lanes), "reads it", Touch::read},
                {issuer, "issued its last tcgen05.ld", Touch::write}},
               {},
               "put tcgen05.wait::ld between the two"});
  warp.retire(loads);
}

}  // namespace

void RegisterMarks::follow(Warp& warp, const Instruction& instruction, Lanes lanes) {
  Mark any{.undefined = 0};
  Lanes undefined_in_all = instruction.sources.empty() ? 0 : kAllLanes;
  for (const Operand source : instruction.sources) {
    const Mark& mark = marks_[source.slot];
    undefined_in_all &= mark.undefined;
    any.undefined |= mark.undefined;
    any.wgmma_writes = std::max(any.wgmma_writes, mark.wgmma_writes);
    any.tmem_load = std::max(any.tmem_load, mark.tmem_load);
    any.wgmma_fences = std::max(any.wgmma_fences, mark.wgmma_fences);
  }

  const Units& units = warp.units;
  const bool copies = instruction.flow == Flow::copy;
  Mark result = any;
  if (!copies) {
    if (any.wgmma_writes > units.wgmma.retired) report_wgmma_in_flight(warp, lanes, Touch::read);
    if (units.tmem_loads && any.tmem_load > units.tmem_loads->retired)
      finish_tmem_load_by_use(warp, lanes);
    result = {.wgmma_fences = units.wgmma_fences};
  }
  if (instruction.flow == Flow::own) return;

  Lanes undefined = instruction.flow == Flow::arithmetic ? any.undefined : undefined_in_all;
  if (instruction.flow == Flow::fresh) undefined = 0;
  for (const Operand written : instruction.results) {
    Mark& mark = marks_[written.slot];
    if (!copies && std::max(mark.wgmma_writes, mark.wgmma_reads) > units.wgmma.retired)
      report_wgmma_in_flight(warp, lanes, Touch::write);
    result.undefined = (mark.undefined & ~lanes) | (undefined & lanes);
    mark = result;
  }
}

void RegisterMarks::require_defined(Warp& warp, Operand operand, Lanes lanes,
                                    std::string_view use) {
  if (!warp.checking() || operand.constant) return;
  if (const Lanes undefined = marks_[operand.slot].undefined & lanes)
    warp.report(Rule::unwritten_register, undefined,
                message("a value that comes from a register never written is {}", use),
                "give the register a value first; an accumulator's first MMA must not accumulate");
}

}  // namespace ww::sim
