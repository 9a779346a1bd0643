// Moves between tensor memory and registers.
#include <cmath>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/tcgen05.h"

namespace ww::sim {
namespace {

// Which cell each register of each thread is, in a tcgen05.ld or tcgen05.st.
struct Shape {
  enum Kind : uint8_t { k32x32b, k16x64b, k16x128b, k16x256b, k16x32bx2 };

  Kind kind;
  int repeats;
  int cells;  // to a register: 2 if it packs the low halves of neighbours
  int second_half = 0;

  Shape(Decoder& d, std::string_view packing)
      : kind(static_cast<Kind>(
            d.expect_one_of({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"}))),
        repeats(1 << d.expect_one_of({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"})),
        cells(d.accept(packing) ? 2 : 1) {
    expect_tcgen05_collective(d);
  }

  void decode_second_half(Decoder& d) {
    if (kind == k16x32bx2) second_half = static_cast<int>(d.immediate(0, TensorMemory::kColumns));
  }

  [[nodiscard]] int registers() const { return repeats * std::array{1, 1, 2, 4, 1}[kind]; }
  [[nodiscard]] bool is_one_column_each() const { return kind == k32x32b && cells == 1; }
  [[nodiscard]] int lanes() const { return kind == k32x32b ? 32 : 16; }
  [[nodiscard]] int columns() const { return cells * repeats * std::array{1, 2, 4, 8, 1}[kind]; }

  [[nodiscard]] std::pair<int, int> lane_and_column(int t, int r) const {
    switch (kind) {
      case k32x32b: return {t, cells * r};
      case k16x64b: return {t / 4 + 8 * (t % 2), cells * (2 * r + t / 2 % 2)};
      case k16x128b: return {t / 4 + 8 * (r % 2), cells * (4 * (r / 2) + t % 4)};
      case k16x256b: return {t / 4 + 8 * (r / 2 % 2), cells * (8 * (r / 4) + 2 * (t % 4) + r % 2)};
      default: return {t % 16, cells * r + t / 16 * second_half};
    }
  }
};

struct Begun {
  TmemAddress start;
  Access access;
  bool is_unwritten;  // any of it
};

// Checks a warp's access.
Begun begin_access(Warp& warp, Lanes lanes, const TmemOperand& operand, const Shape& shape,
                   Path path) {
  warp.require_whole_warp(lanes);
  TmemAddress start(warp.uniform(operand.base, lanes, "the address") + operand.offset);
  const int own = kWarpSize * (warp.index % kWarpgroupWarps);
  if (start.lane / kWarpSize * kWarpSize != own)
    warp.report(
        start.lane < kWarpSize ? Rule::tmem_implicit_lanes : Rule::tmem_lanes, lanes,
        message(
            "the address names tensor memory lane {}, but this warp reaches only lanes {} to {}",
            start.lane, own, own + kWarpSize - 1),
        start.lane < kWarpSize
            ? "add 32 * (warp % 4) to the lane; the hardware is known to use the warp's own lanes"
            : "name lane 32 * (warp % 4), counting warps from the CTA's first, and leave the other "
              "rows to the warps that own them");
  if (start.lane % kWarpSize + shape.lanes() > kWarpSize)
    warp.fault(
        Rule::tmem_lanes, lanes,
        message("{} lanes from lane {} run past the warp's own 32", shape.lanes(), start.lane));
  start.lane = own + start.lane % kWarpSize;

  auto& pipe = path == Path::tmem_load ? warp.units.tmem_loads : warp.units.tmem_stores;
  if (!pipe) pipe = {warp.cluster.new_timelines(2)};
  Access access = async_access(warp, lanes, path, pipe->issue(warp.instruction().site),
                               path == Path::tmem_load ? Touch::read : Touch::write);
  if (Trace* trace = warp.cluster.trace)
    trace->start(path == Path::tmem_load ? Activity::tmem_load : Activity::tmem_store, access.who,
                 warp.cta.tile_in_column(start.column, access.who.site),
                 {access.actor, access.time});
  warp.clock.synchronize(lanes);
  access.may_be_unwritten = true;
  bool is_unwritten = false;
  for (int half = 0; half < (shape.kind == Shape::k16x32bx2 ? 2 : 1); ++half)
    is_unwritten |= use_columns(warp, warp.cta, start.column + half * shape.second_half,
                                shape.columns(), cell_range(start.lane, shape.lanes()), access);
  return {start, access, is_unwritten};
}

// Marks the bits of register `r` that were loaded from unwritten cells.
void follow_unwritten(Warp& warp, const Shape& shape, TmemAddress start, Operand result, int r) {
  for (int t = 0; t < kWarpSize; ++t) {
    const auto [lane, first_column] = shape.lane_and_column(t, r);
    Undefined undefined;
    for (int i = 0; i < shape.cells; ++i) {
      const uint64_t column = start.column + first_column + i;
      if (warp.cta.tensor_memory().shadow.unwritten({column, cell_range(start.lane + lane, 1)}) !=
          0)
        undefined = {
            undefined.bits | (shape.cells == 1 ? ~uint64_t{0} : uint64_t{0xFFFF} << 16 * i),
            warp.marks.note_unwritten_load(
                warp, t, {column * kLineCells + start.lane + lane, true, &warp.cta})};
    }
    warp.marks.set(result, t, undefined);
  }
}

// The least or the greatest of the values that a thread loads.
class LoadReduction {
 public:
  LoadReduction(Decoder& d, const Shape& shape)
      : greatest_(d.expect_one_of({"min", "max"}) == 1),
        type_(static_cast<Kind>(d.expect_one_of({"f32", "s32", "u32"}))),
        absolute_(type_ == Kind::f32 && d.accept("abs")),
        keeps_nan_(type_ == Kind::f32 && d.accept("NaN")),
        result_(d.result(kB32)) {
    if (!Chip(d).reduces_loads) d.fail(".red needs sm_103a or a later chip");
    if (shape.repeats == 1 || shape.columns() != shape.repeats)
      d.fail(".red needs at least .x2, of the shape .32x32b or .16x32bx2");
  }

  void apply(Warp& warp, std::span<const Operand> loaded) const {
    PerLane<uint32_t> best;
    for (const Operand& each : loaded) {
      const auto words = warp.registers.read<uint32_t>(each);
      for (int t = 0; t < kWarpSize; ++t) {
        const uint32_t word = absolute_ ? words[t] & ~kF32.sign() : words[t];
        best[t] = choose(&each == loaded.data() ? word : best[t], word);
      }
    }
    warp.registers.write(result_, best, kAllLanes);
    if (!warp.checking()) return;
    warp.marks[result_] = {.undefined = 0, .tmem_load = warp.marks[loaded.front()].tmem_load};
    for (const Operand each : loaded)
      if (const Lanes undefined = warp.marks.undefined_in(each))
        warp.marks.undefine(result_, undefined, warp.marks[each].origin);
  }

 private:
  enum class Kind : uint8_t { f32, s32, u32 };

  [[nodiscard]] uint32_t choose(uint32_t a, uint32_t b) const {
    const auto is_nan = [&](uint32_t x) {
      return type_ == Kind::f32 && std::isnan(std::bit_cast<float>(x));
    };
    if (is_nan(a) || is_nan(b)) {
      const uint32_t other = is_nan(a) ? b : a;
      return keeps_nan_ || is_nan(other) ? kF32.nan() : other;
    }
    return (rank(a) < rank(b)) == greatest_ ? b : a;
  }

  // An unsigned number in the same order, in which -0 is below +0.
  [[nodiscard]] uint32_t rank(uint32_t x) const {
    if (type_ == Kind::u32) return x;
    return type_ == Kind::f32 && x >= kF32.sign() ? ~x : x ^ kF32.sign();
  }

  bool greatest_;
  Kind type_;
  bool absolute_, keeps_nan_;
  Operand result_;
};

Action load(Decoder& d) {
  Shape shape(d, "pack::16b");
  d.set_flow(Flow::own);
  const auto results = d.results(kB32, shape.registers());
  std::optional<LoadReduction> reduction;
  if (d.accept("red"))
    reduction.emplace(d, shape);
  else
    d.expect("b32");
  const TmemOperand address(d);
  shape.decode_second_half(d);
  return [=](Warp& warp, Lanes lanes) {
    const auto [start, access, is_unwritten] =
        begin_access(warp, lanes, address, shape, Path::tmem_load);
    TensorMemory& memory = warp.cta.tensor_memory();
    for (int r = 0; r < std::ssize(results); ++r) {
      PerLane<uint32_t> words;
      if (shape.is_one_column_each())
        std::memcpy(words.data(), memory.cell(start.lane, start.column + r), sizeof(words));
      else
        for (int t = 0; t < kWarpSize; ++t) {
          const auto [lane, column] = shape.lane_and_column(t, r);
          const auto cell = [&, start = start, lane = lane, column = column](int i) {
            return memory.bits(start.lane + lane, start.column + column + i);
          };
          words[t] = shape.cells == 1 ? cell(0) : (cell(0) & 0xFFFF) | cell(1) << 16;
        }
      warp.registers.write(results[r], words, lanes);
      if (warp.checking())
        warp.marks[results[r]] = {.undefined = 0, .tmem_load = warp.units.tmem_loads->closed + 1};
      if (is_unwritten) follow_unwritten(warp, shape, start, results[r], r);
    }
    if (reduction) reduction->apply(warp, results);
  };
}

// Shows the checker again the cells that register `r` leaves undefined.
void store_undefined(Warp& warp, const Shape& shape, Begun store, Operand value, int r) {
  if (is_named(warp, warp.marks[value].origin))
    return warp.marks.require_defined(warp, value, kAllLanes, "stored");
  Footprint footprint;
  for (int t : Each(warp.marks.undefined_in(value))) {
    const auto [lane, column] = shape.lane_and_column(t, r);
    for (int i = 0; i < shape.cells; ++i)
      if (low_bits(warp.marks.undefined_in(value, t).bits >> 16 * i, 32 / shape.cells) != 0)
        footprint.add_cells(store.start.column + column + i,
                            cell_range(store.start.lane + lane, 1));
  }
  store.access.is_undefined = true;
  touch_tensor_memory(warp, warp.cta, footprint, store.access);
}

Action store(Decoder& d) {
  Shape shape(d, "unpack::16b");
  d.expect("b32");
  const TmemOperand address(d);
  shape.decode_second_half(d);
  const auto values = d.sources(kB32, shape.registers());
  d.set_flow(Flow::own);
  return [=](Warp& warp, Lanes lanes) {
    const Begun begun = begin_access(warp, lanes, address, shape, Path::tmem_store);
    const TmemAddress start = begun.start;
    TensorMemory& memory = warp.cta.tensor_memory();
    for (int r = 0; r < std::ssize(values); ++r) {
      if (warp.marks.reads_undefined() && warp.marks.undefined_in(values[r]) != 0)
        store_undefined(warp, shape, begun, values[r], r);
      const auto words = warp.registers.read<uint32_t>(values[r]);
      if (shape.is_one_column_each()) {
        std::memcpy(memory.cell(start.lane, start.column + r), words.data(), sizeof(words));
        continue;
      }
      for (int t = 0; t < kWarpSize; ++t) {
        const auto [lane, column] = shape.lane_and_column(t, r);
        for (int i = 0; i < shape.cells; ++i)
          memory.set_bits(start.lane + lane, start.column + column + i,
                          shape.cells == 1 ? words[t] : words[t] >> (16 * i) & 0xFFFF);
      }
    }
  };
}

template <std::optional<Pipe> Units::* Which>
Action wait(Decoder& d) {
  expect_tcgen05_collective(d);
  return [](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    if (auto& pipe = warp.units.*Which) warp.retire(*pipe);
  };
}

}  // namespace

void add_tcgen05_loads_and_stores(InstructionSet& set) {
  set["tcgen05.ld"] = load;
  set["tcgen05.st"] = store;
  set["tcgen05.wait::ld"] = wait<&Units::tmem_loads>;
  set["tcgen05.wait::st"] = wait<&Units::tmem_stores>;
}

}  // namespace ww::sim
