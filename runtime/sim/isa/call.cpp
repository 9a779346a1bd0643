// Calls, to a module's functions and to the driver's, and the stack.
#include <algorithm>
#include <cstring>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/printf.h"

namespace ww::sim {
namespace {

// One lane's call to a function that the driver provides.
struct DriverCall {
  Warp& warp;
  int lane;
  const CallSite& site;
  Operand frame;

  [[nodiscard]] uint64_t argument(size_t index) const {
    const auto& [operand, offset, bytes] = site.arguments[index];
    if (operand) return warp.registers.value(*operand, lane);
    const uint32_t address = warp.registers.word(frame, lane) + offset;
    if (const Undefined undefined = warp.local_memory.undefined(lane, address, std::min(bytes, 8U)))
      report_unwritten(warp, lane_bit(lane), undefined.origin, "passed to the driver");
    uint64_t value = 0;
    std::memcpy(&value, warp.local_memory.at(lane, address), std::min(bytes, 8U));
    return value;
  }

  void give(uint64_t value) const {
    for (const auto& [operand, offset, bytes] : site.results) {
      if (operand) {
        warp.registers.set_value(*operand, lane, value);
        if (warp.checking()) warp.marks.set(*operand, lane, {});
        continue;
      }
      const uint32_t address = warp.registers.word(frame, lane) + offset;
      std::memcpy(warp.local_memory.at(lane, address), &value, std::min(bytes, 8U));
      warp.local_memory.mark(lane, address, std::min(bytes, 8U), {});
    }
  }
};

void print(const DriverCall& call) {
  call.warp.cluster.printed +=
      device_printf(call.warp, call.lane, call.argument(0), call.argument(1));
  call.give(0);
}

void fail_assertion(const DriverCall& call) {
  Warp& warp = call.warp;
  warp.fault(Rule::trap, warp.lanes_here(),
             message("assertion failed: {}", read_string(warp, call.lane, call.argument(0))));
}

void allocate(const DriverCall& call) {
  call.give(call.warp.cluster.grid.program.module->allocate(call.argument(0)));
}

void release(const DriverCall& call) {
  const uint64_t address = call.argument(0);
  if (address != 0 && !call.warp.cluster.grid.program.module->release(address))
    call.warp.fault(Rule::invalid_operand, lane_bit(call.lane),
                    "free is given what malloc did not return, or what is freed already");
}

struct DriverFunction {
  std::string_view name;
  size_t arguments;  // that it looks at
  void (*run)(const DriverCall&);
  bool uses_heap = false;
};

constexpr auto kDriverFunctions = std::to_array<DriverFunction>({
    {"vprintf", 2, print},
    {"__assertfail", 1, fail_assertion},
    {"malloc", 1, allocate, true},
    {"free", 1, release, true},
});

Action call_driver(Decoder& d, const CallSite& site, const DriverFunction& function) {
  if (site.arguments.size() < function.arguments) d.fail("an argument is missing");
  if (function.run == fail_assertion) d.set_effect(Effect::end);
  return [=, frame = d.symbols.origin_of(Space::local)](Warp& warp, Lanes lanes) {
    if (function.uses_heap && !warp.take_turn()) return;
    for (int lane : Each(lanes)) function.run({warp, lane, site, frame});
  };
}

Action call_through_pointer(Decoder& d, const CallSite& site, const ptx::Term& callee) {
  d.ignore_rest();  // the prototype, or the possible targets
  return [site, pointer = d.source(callee, kB64)](Warp& warp, Lanes lanes) {
    warp.marks.require_defined(warp, pointer, lanes, "called");
    const std::vector<Function>& functions = warp.cluster.grid.program.functions;
    for_each_distinct(warp.registers.read<uint64_t>(pointer), lanes, [&](uint64_t to, Lanes same) {
      const auto found = std::ranges::find(functions, to, &Function::address);
      if (found == functions.end() || found == functions.begin())
        warp.fault(Rule::invalid_operand, same,
                   message("the call's target, {:#x}, is no function that this PTX defines", to));
      warp.call(same, site, *found);
    });
  };
}

std::vector<Passed> passed(Decoder& d, bool are_results) {
  std::vector<Passed> places;
  if (!d.at(ptx::Term::Kind::list)) return places;
  for (const ptx::Term& term : d.term().parts) {
    if (const auto variable = d.variable(term)) {
      if (variable->space != Space::local || term.bits != 0)
        d.fail(message("{} cannot be passed", term.name));
      places.push_back({{}, static_cast<uint32_t>(variable->address), variable->bytes});
      continue;
    }
    const auto found = d.symbols.find_register(term.name, d.block());
    const int bits = found ? found->bits : 64;
    const Type type = bits == 1 ? kPred : bits <= 16 ? kB8 : bits == 32 ? kB32 : kB64;
    places.push_back({are_results ? d.result(term, type, Decoder::Width::fitting)
                                  : d.source(term, type, Decoder::Width::fitting),
                      0, static_cast<uint32_t>(std::max(bits / 8, 1))});
  }
  return places;
}

Action call(Decoder& d) {
  d.accept("uni");
  d.set_flow(Flow::own);
  const Program& program = d.symbols.program;
  CallSite site{.pc = static_cast<uint32_t>(program.instructions.size()),
                .caller = d.symbols.function(),
                .results = passed(d, true)};
  const ptx::Term& callee = d.term();
  site.arguments = passed(d, false);

  const ptx::Function* declared = d.symbols.module.find_function(callee.name);
  const auto found = std::ranges::find(
      program.functions, declared != nullptr ? declared->name : callee.name, &Function::name);
  const bool is_defined = found != program.functions.end() && found != program.functions.begin();
  const auto* own = std::ranges::find(kDriverFunctions, callee.name, &DriverFunction::name);
  if (!is_defined && own != kDriverFunctions.end()) return call_driver(d, site, *own);

  d.signals_barrier();  // or its callee may
  if (d.symbols.find_register(callee.name, d.block())) return call_through_pointer(d, site, callee);
  if (!is_defined)
    d.fail(message("{} is not defined in this PTX, and is not modelled", callee.name));
  return [site, index = found - program.functions.begin()](Warp& warp, Lanes lanes) {
    warp.call(lanes, site, warp.cluster.grid.program.functions[index]);
  };
}

Action allocate_on_stack(Decoder& d) {
  const Type type = d.type();
  const Operand result = d.result(type);
  const Operand size = d.source(type);
  const auto alignment = static_cast<uint32_t>(d.peek() != nullptr ? d.immediate(1, 1 << 23) : 8);
  return [=](Warp& warp, Lanes lanes) {
    warp.marks.require_defined(warp, size, lanes, "the size of an alloca");
    for (int lane : Each(lanes)) {
      const uint64_t start = align_up(warp.stack.top(warp, lane), alignment);
      warp.stack.set_top(warp, lane,
                         start + std::min<uint64_t>(warp.registers.get(size, lane), UINT32_MAX));
      warp.registers.set(result, lane, start);
    }
  };
}

}  // namespace

void add_calls(InstructionSet& set) {
  set["call"] = call;
  set["alloca"] = allocate_on_stack;
  set["stacksave"] = [](Decoder& d) -> Action {
    return [result = d.result(d.type())](Warp& warp, Lanes lanes) {
      for (int lane : Each(lanes)) warp.registers.set(result, lane, warp.stack.top(warp, lane));
    };
  };
  set["stackrestore"] = [](Decoder& d) -> Action {
    return [top = d.source(d.type())](Warp& warp, Lanes lanes) {
      for (int lane : Each(lanes)) warp.stack.set_top(warp, lane, warp.registers.get(top, lane));
    };
  };
}

}  // namespace ww::sim
