#include "runtime/sim/machine/register_marks.h"

#include <algorithm>
#include <span>

#include "runtime/sim/check/conflict.h"
#include "runtime/sim/machine/cluster.h"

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

// What undefined bits are set to, for the even sources and the odd ones, to see what they decide.
// Zeroes and ones settle logic, and the last two are large numbers in every format.
constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr std::array<std::array<uint64_t, 2>, 6> kTrials{{{0, 0},
                                                          {0, ~uint64_t{0}},
                                                          {~uint64_t{0}, 0},
                                                          {~uint64_t{0}, ~uint64_t{0}},
                                                          {0x7B * kEachByte, 0x7B * kEachByte},
                                                          {0xFB * kEachByte, 0xFB * kEachByte}}};

PerLane<uint64_t> values_of(const Registers& registers, Operand operand) {
  PerLane<uint64_t> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = registers.value(operand, lane);
  return values;
}

void report_unwritten_load(const Warp& warp, Lanes lanes, const RegisterMarks::UnwrittenLoad& load,
                           std::string_view use) {
  // The value may have come from another lane.
  const int lane = first_lane((load.lanes & lanes) != 0 ? load.lanes & lanes : load.lanes);
  Witness reader = warp.witness(lane_bit(lane));
  reader.site = load.instruction->site;
  const auto& [address, is_in_tensor_memory, cta, storer] = load.places[lane];
  Report report = explain_unwritten(is_in_tensor_memory ? cta->name_of_cell(address, reader.site)
                                                        : cta->name_of(address, reader.site),
                                    {reader, "reads it", Touch::read}, storer);
  report.message += message(", and the value is {}", use);
  report.mentions.push_back({warp.witness(lanes), "uses the value"});
  warp.report(std::move(report));
}

}  // namespace

bool is_named(const Warp& warp, Origin origin) {
  return origin != kUnknownOrigin && origin <= warp.cluster.grid.program.unwritten.size();
}

void report_unwritten(const Warp& warp, Lanes lanes, Origin origin, std::string_view use) {
  if (origin == kUnknownOrigin)
    return warp.report(
        Rule::unwritten_register, lanes,
        message("a value that comes from a register never written is {}", use),
        "give the register a value first; an accumulator's first MMA must not accumulate");
  const Program& program = warp.cluster.grid.program;
  if (origin > program.unwritten.size())
    return report_unwritten_load(
        warp, lanes, warp.marks.unwritten_loads()[origin - program.unwritten.size() - 1], use);
  const auto& [name, note] = program.unwritten[origin - 1];
  Witness declarer = warp.witness(lanes);
  declarer.site = program.instructions[note].site;
  warp.report({Rule::unwritten_register,
               message("a value that comes from {}, which was never written, is {}", name, use),
               {{warp.witness(lanes), "uses it"}, {declarer, "declares it"}},
               {},
               "give it a value first, on every path and in every element; an accumulator's first "
               "MMA must not accumulate"});
}

void RegisterMarks::execute(Warp& warp, const Instruction& instruction, Lanes lanes) {
  Lanes undefined = 0;
  Time wgmma_writes = 0;
  Time tmem_load = 0;
  uint32_t wgmma_fences = 0;
  for (const Operand source : instruction.sources) {
    const Mark& mark = marks_[source.slot];
    undefined |= mark.undefined & lanes;
    wgmma_writes = std::max(wgmma_writes, mark.wgmma_writes);
    tmem_load = std::max(tmem_load, mark.tmem_load);
    wgmma_fences = std::max(wgmma_fences, mark.wgmma_fences);
  }
  reads_undefined_ = undefined != 0;
  if (reads_undefined_) follow_undefined(warp, instruction, lanes, undefined);

  const Units& units = warp.units;
  const bool copies = instruction.flow == Flow::copy;
  if (!copies && (wgmma_writes | tmem_load) != 0 && instruction.effect != Effect::note) {
    if (wgmma_writes > units.wgmma.retired) report_wgmma_in_flight(warp, lanes, Touch::read);
    if (units.tmem_loads && tmem_load > units.tmem_loads->retired)
      finish_tmem_load_by_use(warp, lanes);
    wgmma_writes = tmem_load = 0;
  }
  if (!copies) wgmma_fences = units.wgmma_fences;

  instruction.action(warp, lanes);
  if (instruction.flow == Flow::own || warp.is_retrying()) return taints_.clear();
  for (const Operand written : instruction.results) {
    Mark& mark = marks_[written.slot];
    if (!copies && std::max(mark.wgmma_writes, mark.wgmma_reads) > units.wgmma.retired)
      report_wgmma_in_flight(warp, lanes, Touch::write);
    mark.undefined &= ~lanes;
    mark.wgmma_writes = wgmma_writes;
    mark.wgmma_reads = 0;
    mark.tmem_load = tmem_load;
    mark.wgmma_fences = wgmma_fences;
  }
  if (!taints_.empty()) apply_taints(lanes);
}

[[gnu::noinline]] void RegisterMarks::follow_undefined(Warp& warp, const Instruction& instruction,
                                                       Lanes lanes, Lanes undefined) {
  if (instruction.flow == Flow::own) return;
  if (instruction.flow == Flow::fresh) {
    // All that such an instruction takes steers the hardware.
    if (instruction.results.empty())
      for (const Operand source : instruction.sources)
        require_defined(warp, source, lanes & warp.lanes_here(),
                        message("an operand of {}", instruction.name));
    return;
  }

  const Mark& first = marks_[std::ranges::find_if(instruction.sources, [&](Operand source) {
                               return (marks_[source.slot].undefined & lanes) != 0;
                             })->slot];
  const bool copies_whole =
      instruction.flow == Flow::copy && instruction.sources.size() == 1 && !first.is_partly_defined;
  if (instruction.flow != Flow::arithmetic && !copies_whole)
    return find_undefined_bits(warp, instruction, lanes, first);
  for (const Operand result : instruction.results)
    taints_.push_back({result.slot, first.origin, first.is_product, undefined});
}

// Runs the instruction with other values in its sources' undefined bits, and sees what changes. So
// no instruction needs a rule of its own, and what it discards is never reported.
void RegisterMarks::find_undefined_bits(Warp& warp, const Instruction& instruction, Lanes lanes,
                                        const Mark& first) {
  Registers& registers = warp.registers;
  const auto& sources = instruction.sources;
  const auto& results = instruction.results;
  std::vector<Bits> given;
  given.reserve(sources.size());
  for (const Operand source : sources) given.push_back(values_of(registers, source));
  const auto run = [&](std::array<uint64_t, 2> trial, std::optional<size_t> only) {
    for (size_t i = 0; i < sources.size(); ++i) {
      for (int lane : Each(lanes)) {
        const uint64_t bits = only.value_or(i) == i ? undefined_in(sources[i], lane).bits : 0;
        registers.set_value(sources[i], lane, (given[i][lane] & ~bits) | (trial[i % 2] & bits));
      }
    }
    instruction.action(warp, lanes);
    std::vector<Bits> values;
    values.reserve(results.size());
    for (const Operand result : results) values.push_back(values_of(registers, result));
    return values;
  };

  // Of several origins, the one to name is one that makes a difference.
  Origin origin = first.origin;
  for (size_t i = sources.size(); i-- > 0;)
    if ((marks_[sources[i].slot].undefined & lanes) != 0 &&
        marks_[sources[i].slot].origin != origin && run(kTrials[0], i) != run(kTrials[3], i))
      origin = marks_[sources[i].slot].origin;
  for (const Operand result : results) taints_.push_back({result.slot, origin, first.is_product});
  const std::vector<Bits> usual = run(kTrials[0], {});
  for (const auto& trial : std::span(kTrials).subspan(1)) {
    const std::vector<Bits> other = run(trial, {});
    for (size_t i = 0; i < results.size(); ++i)
      for (int lane : Each(lanes)) taints_[i].bits[lane] |= usual[i][lane] ^ other[i][lane];
  }
  for (size_t i = 0; i < sources.size(); ++i)
    for (int lane : Each(lanes)) registers.set_value(sources[i], lane, given[i][lane]);
}

void RegisterMarks::taint(Operand result, int lane, Undefined undefined, bool is_product) {
  auto found = std::ranges::find(taints_, result.slot, &Taint::slot);
  if (found == taints_.end())
    found = taints_.insert(found, {result.slot, undefined.origin, is_product});
  found->bits[lane] |= undefined.bits;
}

[[gnu::noinline]] void RegisterMarks::apply_taints(Lanes lanes) {
  for (const Taint& taint : taints_) {
    Mark& mark = marks_[taint.slot];
    if (taint.wholly != 0) {
      undefine({taint.slot}, taint.wholly, taint.origin);
      mark.is_product = taint.is_product;
    }
    if (std::ranges::all_of(taint.bits, std::logical_not{})) continue;
    Bits& bits = undefined_bits_[taint.slot];
    if (!mark.is_partly_defined) bits.fill(~uint64_t{0});
    for (int lane : Each(lanes)) {
      bits[lane] = taint.bits[lane];
      if (bits[lane] != 0) mark.undefined |= lane_bit(lane);
    }
    mark.origin = taint.origin;
    mark.is_partly_defined = true;
    mark.is_product = taint.is_product;
  }
  taints_.clear();
}

Undefined RegisterMarks::undefined_in(Operand operand, int lane) const {
  if (!has_lane(undefined_in(operand), lane)) return {};
  const Mark& mark = marks_[operand.slot];
  return {mark.is_partly_defined ? undefined_bits_.at(operand.slot)[lane] : ~uint64_t{0},
          mark.origin};
}

void RegisterMarks::undefine(Operand operand, Lanes lanes, Origin origin) {
  Mark& mark = marks_[operand.slot];
  mark.is_partly_defined &= (mark.undefined & ~lanes) != 0;
  for (int lane : Each(mark.is_partly_defined ? lanes : 0))
    undefined_bits_[operand.slot][lane] = ~uint64_t{0};
  mark.undefined |= lanes;
  mark.origin = origin;
  mark.is_product = false;
}

void RegisterMarks::set(Operand operand, int lane, Undefined undefined) {
  Mark& mark = marks_[operand.slot];
  mark.undefined &= ~lane_bit(lane);
  if (!undefined) return;
  const bool is_whole = undefined.bits == ~uint64_t{0};
  if (!is_whole && !std::exchange(mark.is_partly_defined, true))
    undefined_bits_[operand.slot].fill(~uint64_t{0});
  if (mark.is_partly_defined) undefined_bits_[operand.slot][lane] = undefined.bits;
  mark.undefined |= lane_bit(lane);
  mark.origin = undefined.origin;
  mark.is_product = false;
}

Origin RegisterMarks::note_unwritten_load(const Warp& warp, int lane, const UnwrittenPlace& place) {
  auto load = std::ranges::find(loads_, &warp.instruction(), &UnwrittenLoad::instruction);
  if (load == loads_.end()) load = loads_.insert(load, {&warp.instruction()});
  load->lanes |= lane_bit(lane);
  load->places[lane] = place;
  Shadow& shadow =
      place.is_in_tensor_memory ? place.cta->tensor_memory().shadow : place.cta->shared_shadow;
  if (const auto store = shadow.undefined_store(place.address))
    load->places[lane].storer = store->who;
  const size_t origin = warp.cluster.grid.program.unwritten.size() + (load - loads_.begin()) + 1;
  return origin <= kLastOrigin ? static_cast<Origin>(origin) : kUnknownOrigin;
}

void RegisterMarks::require_defined(const Warp& warp, Operand operand, Lanes lanes,
                                    std::string_view use, int bits) const {
  if (!warp.checking()) return;
  Lanes undefined = 0;
  for (int lane : Each(undefined_in(operand) & lanes))
    if (low_bits(undefined_in(operand, lane).bits, bits) != 0) undefined |= lane_bit(lane);
  if (undefined != 0) report_unwritten(warp, undefined, marks_[operand.slot].origin, use);
}

}  // namespace ww::sim
