// Instructions that exchange values between the lanes of a warp. They order no memory.
#include <cmath>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/reduction.h"
#include "runtime/sim/numeric/host_vectors.h"

namespace ww::sim {
namespace {

Action shuffle(Decoder& d) {
  enum Mode : uint8_t { up, down, butterfly, index };
  const int mode = d.expect_one_of({"up", "down", "bfly", "idx"});
  d.expect("b32");
  d.set_flow(Flow::selection);
  const auto results = d.result_and_predicate(kB32);
  const std::array inputs{d.source(kB32), d.source(kB32), d.source(kB32)};
  d.converge_members();
  return vectorized([=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    const auto values = registers.read<uint32_t>(inputs[0]);
    const auto distances = registers.read<int32_t>(inputs[1]);
    const auto bounds = registers.read<int32_t>(inputs[2]);
    PerLane<int> sources;
    Lanes in_range = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int b = distances[lane] & 31;
      const int segment = bounds[lane] >> 8 & 31;
      const int limit = (lane & segment) | (bounds[lane] & 31 & ~segment);
      const int from = mode == butterfly ? lane ^ b
                       : mode == index   ? (lane & segment) | (b & ~segment)
                                         : lane + (mode == up ? -b : b);
      const bool valid = mode == up ? from >= limit : from <= limit;
      sources[lane] = valid ? from : lane;
      in_range |= Lanes{valid} << lane;
    }
    PerLane<uint32_t> shuffled;
    for (int lane = 0; lane < kWarpSize; ++lane) shuffled[lane] = values[sources[lane]];
    registers.write(results.first, shuffled, lanes);
    registers.assign(results.second, in_range, lanes);
  });
}

// Calls `act(team)` for each set of lanes that gave the same member mask.
template <class Act>
void for_each_team(const Warp& warp, Operand members, Lanes lanes, Act act) {
  if (members.constant) return act(lanes);
  for_each_distinct(warp.registers.read<uint32_t>(members), lanes,
                    [&](Lanes, Lanes team) { act(team); });
}

Action vote(Decoder& d) {
  enum Mode : uint8_t { all, any, uniform, ballot };
  const int mode = d.expect_one_of({"all", "any", "uni", "ballot"});
  d.expect(mode == ballot ? "b32" : "pred");
  d.set_flow(Flow::selection);
  const Operand result = d.result(mode == ballot ? kB32 : kPred);
  const Operand source = d.source(kPred);
  const Operand members = d.converge_members();
  return [=](Warp& warp, Lanes lanes) {
    const Lanes votes = warp.registers.test(source);
    for_each_team(warp, members, lanes, [&](Lanes team) {
      const Lanes yes = votes & team;
      if (mode == ballot) return warp.registers.fill(result, yes, team);
      const bool holds = std::array{yes == team, yes != 0, yes == team || yes == 0}[mode];
      warp.registers.assign(result, holds ? team : 0, team);
    });
  };
}

Action match(Decoder& d) {
  const bool all = d.expect_one_of({"any", "all"}) == 1;
  d.expect("sync");
  const Type type = d.expect_one_of({"b32", "b64"}) == 0 ? kB32 : kB64;
  d.set_flow(Flow::arithmetic);
  const auto results = d.result_and_predicate(kB32);
  const Operand source = d.source(type);
  const Operand members = d.converge_members();
  return [=](Warp& warp, Lanes lanes) {
    PerLane<uint64_t> values{};
    for (int lane : Each(lanes)) values[lane] = warp.registers.get(source, lane);
    for_each_team(warp, members, lanes, [&](Lanes team) {
      for_each_distinct(values, team, [&](uint64_t, Lanes same) {
        warp.registers.fill(results.first, all && same != team ? 0 : same, same);
        warp.registers.assign(results.second, same == team ? team : 0, same);
      });
    });
  };
}

Action reduce(Decoder& d) {
  const uint32_t kept_bits = d.accept("abs") ? ~kF32.sign() : ~0U;
  const bool keeps_nan = d.accept("NaN");
  const Reduction reduction{Reduction::expect_operation(d), d.type()};
  if (reduction.type.bits != 32 || !reduction.is_modelled()) d.fail_unmodelled(reduction.type);
  d.set_flow(Flow::selection);
  const Operand result = d.result(kB32);
  const Operand source = d.source(kB32);
  const Operand members = d.converge_members();
  return [=](Warp& warp, Lanes lanes) {
    auto values = warp.registers.read<uint32_t>(source);
    for_each_team(warp, members, lanes, [&](Lanes team) {
      bool any_nan = false;
      for (int lane : Each(team))
        any_nan |= std::isnan(std::bit_cast<float>(values[lane] &= kept_bits));
      uint32_t total = values[first_lane(team)];
      for (int lane : Each(team & (team - 1)))
        reduction.apply(reinterpret_cast<std::byte*>(&total),
                        reinterpret_cast<std::byte*>(&values[lane]), 4);
      warp.registers.fill(result, keeps_nan && any_nan ? kF32.nan() : total, team);
    });
  };
}

Action elect(Decoder& d) {
  const auto results = d.result_and_predicate(kB32);
  const Operand members = d.converge_members();
  return [=](Warp& warp, Lanes lanes) {
    for_each_team(warp, members, lanes, [&](Lanes team) {
      warp.registers.fill(results.first, first_lane(team), team);
      warp.registers.assign(results.second, lane_bit(first_lane(team)), team);
    });
  };
}

// ptxas takes .sync anywhere among the modifiers.
template <Action (*Decode)(Decoder&)>
void add_synchronous(InstructionSet& set, const std::string& name) {
  set[name + ".sync"] = Decode;
  set[name] = [](Decoder& d) {
    d.expect("sync");
    return Decode(d);
  };
}

}  // namespace

void add_collectives(InstructionSet& set) {
  add_synchronous<shuffle>(set, "shfl");
  add_synchronous<vote>(set, "vote");
  set["match"] = match;
  add_synchronous<reduce>(set, "redux");
  set["elect.sync"] = elect;
  set["activemask"] = [](Decoder& d) -> Action {
    const Operand result = d.result(d.type());
    return [=](Warp& warp, Lanes lanes) { warp.registers.fill(result, lanes, lanes); };
  };
}

}  // namespace ww::sim
