// Branches, exits, calls, and the instructions that only steer the hardware.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/printf.h"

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

// Only the two functions that the driver provides can be called.
Action call(Decoder& d) {
  d.accept("uni");
  const auto parameters = [&] {
    std::vector<Address> addresses;
    if (d.at(ptx::Term::Kind::list))
      for (const ptx::Term& name : d.term().parts)
        addresses.push_back(d.address(name, Space::local));
    return addresses;
  };
  const std::vector<Address> results = parameters();  // which stay zero
  const std::string_view function = d.term().name;
  const std::vector<Address> arguments = parameters();
  const auto pointer = [arguments](Warp& warp, int lane, int index) {
    uint64_t value = 0;
    std::memcpy(&value, locate(warp, lane, arguments[index], {8, 8, false}).data, sizeof(value));
    return value;
  };

  if (function == "vprintf" && arguments.size() == 2)
    return [=](Warp& warp, Lanes lanes) {
      for (int lane : Each(lanes)) {
        warp.cluster.printed +=
            device_printf(warp, lane, pointer(warp, lane, 0), pointer(warp, lane, 1));
        for (const Address& result : results)
          if (const Location place = locate(warp, lane, result, {4, 4, true}); place.is_local())
            warp.local_memory.mark(lane, place.address, 4, {});
      }
    };
  d.set_effect(Effect::end);
  if (function == "__assertfail" && !arguments.empty())
    return [=](Warp& warp, Lanes lanes) {
      const int lane = first_lane(lanes);
      warp.fault(Rule::trap, lanes,
                 message("assertion failed: {}", read_string(warp, lane, pointer(warp, lane, 0))));
    };
  d.fail(message("a call to {} is not modelled; inline it", function));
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
  set["exit"] = set["ret"] = exit_thread;
  set["call"] = call;
  set["setmaxnreg"] = set_register_count;
  set["trap"] = set["brkpt"] = [](Decoder& d) -> Action {
    d.set_effect(Effect::end);
    return [](Warp& warp, Lanes lanes) { warp.fault(Rule::trap, lanes, "the kernel trapped"); };
  };

  set["griddepcontrol.wait"] = [](Decoder&) -> Action {
    return [](Warp& warp, Lanes lanes) { warp.clock.learn(lanes, kPreviousKernelEnded); };
  };

  // No other launch runs here, and there is no cache.
  for (const char* name : {"griddepcontrol.launch_dependents", "nanosleep", "pmevent", "prefetch",
                           "prefetchu", "applypriority", "cp.async.bulk.prefetch"})
    set[name] = no_effect;
  set["createpolicy"] = [](Decoder& d) {
    d.result(kB64);
    return no_effect(d);
  };
}

}  // namespace ww::sim
