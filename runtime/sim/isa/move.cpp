// Copies between registers, and arithmetic on addresses.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"

namespace ww::sim {
namespace {

using Kind = ptx::Term::Kind;

constexpr uint64_t kRankMask = uint64_t{0xFF} << kRankShift;

bool is_shared(Space space) { return space == Space::shared || space == Space::shared_cluster; }

uint64_t window_of(Space space) {
  if (is_shared(space)) return kSharedWindow;
  return space == Space::local ? kLocalWindow : 0;
}

// A source that may also be the name of a variable, which stands for its address.
Address address_or_value(Decoder& d, const Type& type) {
  if (d.peek() != nullptr && d.variable(*d.peek())) return d.address(d.term(), Space::generic);
  return {Space::generic, d.source(type)};
}

Type address_type(Decoder& d) { return d.expect_one_of({"u32", "u64"}) == 0 ? kB32 : kB64; }

// Writes `function(address, lane)` to the result of each lane.
template <class Function>
Action on_address(Decoder& d, Operand result, Address address, Function function) {
  d.set_flow(Flow::arithmetic);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes))
      warp.registers.set(result, lane, function(warp, lane, address.of(warp, lane)));
  };
}

Type part_of(Decoder& d, const Type& whole, int count) {
  for (const Type& part : {kB8, kB16, kB32, kB64})
    if (part.bits * count == whole.bits) return part;
  d.fail(message(".{} cannot be cut into {} parts", whole.name, count));
}

// Where a part lies in the whole: in which half of a 128-bit register, and at which bit.
std::pair<Operand, int> position_in(Operand whole, int bit) {
  return {bit < 64 ? whole : whole.upper_half(), bit % 64};
}

template <class Whole, class Half>
Action unpack_halves(const std::vector<Operand>& parts, Operand whole) {
  return vectorized([whole, low = parts[0], high = parts[1]](Warp& warp, Lanes lanes) {
    const auto values = warp.registers.read<Whole>(whole);
    std::array<PerLane<Half>, 2> halves;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      halves[0][lane] = static_cast<Half>(values[lane]);
      halves[1][lane] = static_cast<Half>(values[lane] >> 8 * sizeof(Half));
    }
    warp.registers.write(low, halves[0], lanes);
    warp.registers.write(high, halves[1], lanes);
  });
}

template <class Whole, class Half>
Action pack_halves(Operand whole, const std::vector<Operand>& parts) {
  return lanewise_on(whole, {parts[0], parts[1]}, [](Half low, Half high) {
    return static_cast<Whole>(Whole{high} << 8 * sizeof(Half) | low);
  });
}

Action unpack(Decoder& d, const Type& type) {
  const int count = static_cast<int>(d.peek()->parts.size());
  const Type part = part_of(d, type, count);
  const auto parts = d.results(part, count);
  const Operand whole = d.source(type);
  if (count == 2 && type.bits == 32) return unpack_halves<uint32_t, uint16_t>(parts, whole);
  if (count == 2 && type.bits == 64) return unpack_halves<uint64_t, uint32_t>(parts, whole);
  return [=](Warp& warp, Lanes lanes) {
    for (int i = 0; i < count; ++i) {
      const auto [half, shift] = position_in(whole, i * part.bits);
      for (int lane : Each(lanes))
        warp.registers.set(parts[i], lane,
                           low_bits(warp.registers.get(half, lane) >> shift, part.bits));
    }
  };
}

Action pack(Decoder& d, const Type& type, Operand whole) {
  const int count = static_cast<int>(d.peek()->parts.size());
  const Type part = part_of(d, type, count);
  const auto parts = d.sources(part, count);
  if (count == 2 && type.bits == 32) return pack_halves<uint32_t, uint16_t>(whole, parts);
  if (count == 2 && type.bits == 64) return pack_halves<uint64_t, uint32_t>(whole, parts);
  return [=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    for (int i = 0; i < count; ++i) {
      const auto [half, shift] = position_in(whole, i * part.bits);
      for (int lane : Each(lanes))
        registers.set(half, lane,
                      low_bits(registers.get(half, lane), shift) |
                          low_bits(registers.get(parts[i], lane), part.bits) << shift);
    }
  };
}

Action move_vector(Decoder& d, const Type& type, int count) {
  if (type.is_predicate() || type.bits > 64) d.fail_unmodelled(type);
  d.set_flow(Flow::selection);
  const auto results = d.results(type, count);
  return [results, sources = d.sources(type, count)](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes)) {
      std::array<uint64_t, 8> values{};
      for (size_t i = 0; i < sources.size(); ++i) values[i] = warp.registers.get(sources[i], lane);
      for (size_t i = 0; i < results.size(); ++i) warp.registers.set(results[i], lane, values[i]);
    }
  };
}

Action move(Decoder& d) {
  const Type type = d.type();
  if (const int count = d.vector_width(); count > 1) return move_vector(d, type, count);
  const auto at_parts = [&] { return d.at(Kind::vector) && d.peek()->parts.size() > 1; };
  d.set_flow(Flow::copy);
  if (at_parts()) return unpack(d, type);
  const Operand result = d.result(type);
  if (at_parts()) return pack(d, type, result);

  const std::string_view name = d.peek() != nullptr ? d.peek()->name : "";
  const int shift = name == "%clock_hi" || name == "%globaltimer_hi" ? 32 : 0;
  if (shift > 0 || name == "%clock" || name == "%clock64" || name == "%globaltimer" ||
      name == "%globaltimer_lo") {
    d.term();
    d.set_flow(Flow::fresh);
    // It only has to rise. It says nothing of time on a GPU.
    return [=](Warp& warp, Lanes lanes) {
      warp.registers.fill(result, warp.cluster.steps >> shift, lanes);
    };
  }
  if (d.peek() != nullptr && d.variable(*d.peek()))
    return on_address(d, result, address_or_value(d, type),
                      [](Warp&, int, uint64_t address) { return address; });

  const Operand source = d.source(type);
  if (type.is_predicate())
    return [=](Warp& warp, Lanes lanes) {
      warp.registers.assign(result, warp.registers.test(source), lanes);
    };
  if (type.bits <= 32)
    return [=](Warp& warp, Lanes lanes) {
      warp.registers.write(result, warp.registers.read<uint32_t>(source), lanes);
    };
  return [=](Warp& warp, Lanes lanes) {
    Registers& registers = warp.registers;
    registers.write(result, registers.read<uint64_t>(source), lanes);
    if (type.bits == 128)
      registers.write(result.upper_half(), registers.read<uint64_t>(source.upper_half()), lanes);
  };
}

Action convert_address(Decoder& d) {
  const bool from_generic = d.accept("to");
  const Space space = d.space();
  const uint64_t window = window_of(space);
  const Type type = address_type(d);
  const Operand result = d.result(type);
  return on_address(d, result, address_or_value(d, type), [=](Warp&, int, uint64_t address) {
    // A parameter's address may have been kept in 32 bits.
    if (space == Space::param && address >> 32 == 0)
      return allocation_origin(kParameterAllocation) + address;
    if (window == 0) return address;
    // Hardware adds the window's base to all 64 bits, and faults only where the sum is used.
    if (window == kLocalWindow && !from_generic && address >> 32 != 0)
      return kTwiceConvertedWindow + static_cast<uint32_t>(address);
    return static_cast<uint32_t>(address) + (from_generic ? 0 : window);
  });
}

Action map_to_peer(Decoder& d) {
  d.space();
  const Type type = address_type(d);
  const Operand result = d.result(type);
  const Address address = address_or_value(d, type);
  return on_address(
      d, result, address, [rank = d.source(kB32)](Warp& warp, int lane, uint64_t own) {
        return (own & ~kRankMask) | (warp.registers.get(rank, lane) << kRankShift & kRankMask);
      });
}

Action rank_of_address(Decoder& d) {
  d.space();
  const Type type = address_type(d);
  const Operand result = d.result(kB32);
  return on_address(d, result, address_or_value(d, type), [](Warp&, int, uint64_t address) {
    return (address & kRankMask) >> kRankShift;
  });
}

Action is_in_space(Decoder& d) {
  const Space space = d.space();
  d.set_flow(Flow::arithmetic);
  const Operand result = d.result(kPred);
  const Operand source = d.source(kB64);
  return [=](Warp& warp, Lanes lanes) {
    Lanes inside = 0;
    for (int lane : Each(lanes)) {
      const uint64_t address = warp.registers.get(source, lane);
      bool holds = in_window(address, window_of(space));
      if (space == Space::shared)
        holds &= std::cmp_equal((address & kRankMask) >> kRankShift, warp.cta.rank);
      if (window_of(space) == 0) {
        GlobalMemory& memory = warp.cluster.grid.memory;
        const GlobalMemory::Allocation* allocation = memory.near(memory.resolve(address));
        const Space found = allocation != nullptr ? allocation->space : Space::global;
        // The parameters' window lies within the global one.
        holds = address < kLocalWindow &&
                (found == space || (found == Space::param && space == Space::global));
      }
      if (holds) inside |= lane_bit(lane);
    }
    warp.registers.assign(result, inside, lanes);
  };
}

}  // namespace

void add_moves(InstructionSet& set) {
  set["mov"] = move;
  set["cvta"] = convert_address;
  set["mapa"] = map_to_peer;
  set["getctarank"] = rank_of_address;
  set["isspacep"] = is_in_space;
}

}  // namespace ww::sim
