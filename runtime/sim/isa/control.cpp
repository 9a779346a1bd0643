// Branches, exits, and the instructions that only steer the hardware.
#include "runtime/sim/isa/instruction_set.h"

namespace ww::sim {
namespace {

Action branch(Decoder& d) {
  d.accept("uni");
  d.never_falls_through();
  d.set_effect(Effect::jump);
  return [target = d.label()](Warp& warp, Lanes lanes) { warp.jump(lanes, target); };
}

Action branch_by_index(Decoder& d) {
  d.accept("uni");
  d.never_falls_through();
  d.set_effect(Effect::jump);
  const Operand index = d.source(kB32);
  const auto* table = d.symbols.find_branch_targets(d.term().name, d.block());
  if (table == nullptr) d.fail("expected the name of a .branchtargets list");
  std::vector<uint32_t> targets;
  for (const ptx::Term& label : *table) targets.push_back(d.label(label));
  return [=](Warp& warp, Lanes lanes) {
    for_each_distinct(warp.registers.read<uint32_t>(index), lanes, [&](uint32_t i, Lanes same) {
      if (i >= targets.size())
        warp.fault(Rule::out_of_bounds, same,
                   message("branch index {} is past its {} targets", i, targets.size()));
      warp.jump(same, targets[i]);
    });
  };
}

Action exit_thread(Decoder& d) {
  d.accept("uni");
  d.never_falls_through();
  d.set_effect(Effect::end);
  return [](Warp& warp, Lanes lanes) { warp.exit(lanes); };
}

Action leave_function(Decoder& d) {
  if (d.symbols.function() == 0) return exit_thread(d);
  exit_thread(d);
  d.signals_barrier();  // or its caller may
  return [](Warp& warp, Lanes lanes) { warp.finish_call(lanes); };
}

Action set_register_count(Decoder& d) {
  const bool raises = d.expect_one_of({"dec", "inc"}) == 1;
  d.expect_all({"sync", "aligned", "u32"});
  d.converge_warp();
  const int count = static_cast<int>(d.immediate(24, 256));
  if (count % 8 != 0) d.fail("the count must be a multiple of 8");
  if (d.symbols.program.entry_registers == 0)
    return [](Warp& warp, Lanes lanes) {
      warp.report(Rule::setmaxnreg_ignored, lanes,
                  "ptxas drops this setmaxnreg, since the kernel's register count is not fixed",
                  "give the kernel .maxnreg, or a thread count together with .minnctapersm");
    };

  return [=](Warp& warp, Lanes lanes) {
    Cta& cta = warp.cta;
    Warpgroup& group = cta.warpgroup_of(warp);
    const int more = count - group.registers;
    if (raises ? more < 0 : more > 0)
      warp.fault(Rule::invalid_operand, lanes,
                 message("setmaxnreg.{} goes from {} registers to {}", raises ? "inc" : "dec",
                         group.registers, count));
    if (more > cta.spare_registers)
      return warp.retry_when(
          {[&cta, more] { return more <= cta.spare_registers; },
           [&cta, more, count] {
             return Stall{
                 message("waits for {} registers", count),
                 message("setmaxnreg needs {} more registers for each thread, and {} are free",
                         more, cta.spare_registers),
                 message("the warpgroups' register counts must average at most {}",
                         cta.cluster.grid.program.entry_registers),
                 Suspicion::certain};
           }});
    // The four warps may come by different paths, as Triton's do, if they ask for the same count.
    if (!cta.gather_warpgroup(warp, lanes, count)) return;
    cta.spare_registers -= more;
    group.registers = count;
  };
}

// Accepts any modifiers and operands.
Action no_effect(Decoder& d) {
  d.ignore_rest();
  return [](Warp&, Lanes) {};
}

}  // namespace

void add_control_flow(InstructionSet& set) {
  set["bra"] = branch;
  set["brx.idx"] = branch_by_index;
  set["exit"] = exit_thread;
  set["ret"] = leave_function;
  set["setmaxnreg"] = set_register_count;
  set["trap"] = set["brkpt"] = [](Decoder& d) -> Action {
    d.set_effect(Effect::end);
    return [](Warp& warp, Lanes lanes) { warp.fault(Rule::trap, lanes, "the kernel trapped"); };
  };

  set["griddepcontrol.wait"] = [](Decoder&) -> Action {
    return [](Warp& warp, Lanes lanes) {
      warp.clock.learn(lanes, kPreviousKernelEnded);
      warp.cluster.waits_before_trigger |= !warp.cta.has_triggered;
    };
  };
  set["griddepcontrol.launch_dependents"] = [](Decoder&) -> Action {
    return [](Warp& warp, Lanes) { warp.cta.has_triggered = true; };
  };

  // There is no cache.
  for (const char* name : {"nanosleep", "pmevent", "prefetch", "prefetchu", "applypriority",
                           "discard", "cp.async.bulk.prefetch"})
    set[name] = no_effect;
  set["createpolicy"] = [](Decoder& d) {
    d.result(kB64);
    return no_effect(d);
  };
}

}  // namespace ww::sim
