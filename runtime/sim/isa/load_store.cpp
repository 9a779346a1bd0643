// Loads and stores, of vectors and of 8 x 8 matrices.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/strong_access.h"
#include "runtime/sim/isa/vector_operand.h"

namespace ww::sim {
namespace {

Action load(Decoder& d) {
  const Ordering ordering = d.memory_ordering({});
  const Space space = d.space();
  d.accept("nc");
  const bool has_policy = d.cache_hints();
  const int count = d.vector_width();
  const auto result = VectorOperand::result(d, d.type(), count);
  const Address address = d.address(space);
  if (has_policy) d.source(kB64);
  const bool strong = ordering.scope != Scope::none;
  if (!strong) d.set_effect(Effect::load, address.space);
  if (strong) d.observes(address);
  d.symbols.program.has_volatile_data |= ordering.is_volatile && address.space != Space::global;

  if (address.base.constant && address.space == Space::param)
    return [=](Warp& warp, Lanes lanes) {
      const std::byte* data = locate(warp, first_lane(lanes), address, result.span(false)).data;
      for (int lane : Each(lanes)) result.set(warp.registers, lane, data);
    };

  return [=](Warp& warp, Lanes lanes) {
    WarpAccess access(warp, lanes, address, result.span(false));
    if (strong && access.reaches_global() && !warp.take_turn()) return;
    for (int lane : Each(lanes)) result.set(warp.registers, lane, access[lane].data);
    for (int lane : Each(access.local())) result.load_marks(warp, lane, access[lane].address);
    if (strong) acquire_through(warp, lanes, access, ordering);
    Access read = ordered_access(warp, lanes, access, Touch::read, ordering);
    read.may_be_unwritten = true;
    access.finish(read);
    for (int lane : Each(access.maybe_unwritten())) result.load_marks(warp, lane, access);
    if (strong) pause_if_spinning(warp, lanes, access, result.bytes());
  };
}

Action store(Decoder& d) {
  const Ordering ordering = d.memory_ordering({});
  const Address address = d.address(d.space());
  const bool has_policy = d.cache_hints();
  const int count = d.vector_width();
  const auto value = VectorOperand::source(d, d.type(), count);
  if (has_policy) d.source(kB64);

  const bool strong = ordering.scope != Scope::none;
  if (!strong) d.set_effect(Effect::store, address.space);
  d.symbols.program.has_volatile_data |= ordering.is_volatile && address.space != Space::global;
  d.set_flow(Flow::own);
  return [=](Warp& warp, Lanes lanes) {
    WarpAccess access(warp, lanes, address, value.span(true));
    if (strong && access.reaches_global() && !warp.take_turn()) return;
    strong ? value.require_defined(warp, access.beyond_thread())
           : value.require_defined(warp, access);
    for (int lane : Each(warp.checking() ? access.local() : 0))
      value.store_marks(warp, lane, access[lane].address);
    for (int lane : Each(lanes)) access.store(lane, value.get(warp.registers, lane).data());
    access.finish(ordered_access(warp, lanes, access, Touch::write, ordering));
    if (strong) release_through(warp, lanes, access, ordering, false);
  };
}

Action store_zeroes(Decoder& d) {
  d.require(Feature::bulk_zeroing);
  d.accept("weak");
  const Address address = d.address(d.space());
  const Operand size = d.source(kB32, Decoder::Width::fitting);
  d.immediate(0, 0);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : Each(lanes)) {
      const uint64_t bytes = warp.registers.word(size, lane);
      const Location location = locate_shared(warp, lane, address, {bytes, 8, true});
      std::memset(location.data, 0, bytes);
      warp.counters().shared_bytes_written += bytes;
      Access access = thread_access(warp, lane_bit(lane), Touch::write);
      access.changes_nothing = lane != first_lane(lanes);
      touch(warp, location, bytes, access);
    }
  };
}

// Lane 8i + r gives the address of row r of matrix i. Register i of lane 4g + q holds elements 2q
// and 2q + 1 of its row g, or of its column g if it is transposed.
using Tile = std::array<std::array<uint16_t, 8>, 8>;

Tile transposed(const Tile& tile) {
  Tile result;
  for (int row = 0; row < 8; ++row)
    for (int column = 0; column < 8; ++column) result[column][row] = tile[row][column];
  return result;
}

// The same for a matrix of 16 x 8 bytes, which is always transposed: the four bytes of lane 4g + q
// go to bytes g and g + 8 of rows 2q and 2q + 1.
Tile transposed_bytes(const Tile& fragment) {
  const auto lanes = std::bit_cast<PerLane<std::array<uint8_t, 4>>>(fragment);
  std::array<std::array<uint8_t, 16>, 8> rows;
  for (int lane = 0; lane < kWarpSize; ++lane)
    for (int i = 0; i < 4; ++i)
      rows[2 * (lane % 4) + i % 2][lane / 4 + 8 * (i / 2)] = lanes[lane][i];
  return std::bit_cast<Tile>(rows);
}

struct MatrixMove {
  int count;
  bool transposes;
  Space space;

  explicit MatrixMove(Decoder& d, bool of_bytes = false)
      : count(1 << d.expect_one_of({"x1", "x2", "x4"})),
        transposes(d.accept("trans")),
        space(d.space()) {
    d.expect_all({"sync", "aligned", of_bytes ? "m16n8" : "m8n8"});
    if (!of_bytes) d.expect("b16");
    if (of_bytes && !transposes) d.fail("a matrix of bytes needs .trans");
    d.converge_warp();
  }

  // The warp acts as one, so its lanes are in order before and after.
  template <class Move>
  WarpAccess execute(Warp& warp, Lanes lanes, const Address& address, Touch touch,
                     Move move) const {
    warp.require_whole_warp(lanes);
    const Lanes rows = lanes_below(8 * count);
    WarpAccess access(warp, rows, address, {16, 16, touch == Touch::write});
    for (int i = 0; i < count; ++i) move(access, i);
    warp.clock.synchronize(lanes);
    Access whole = thread_access(warp, rows, touch);
    whole.may_be_unwritten = true;
    access.finish(whole);
    warp.clock.synchronize(lanes);
    return access;
  }
};

Action load_matrix(Decoder& d) {
  const MatrixMove form(d);
  const auto results = d.results(kB32, form.count);
  const Address address = d.address(form.space);
  return [=](Warp& warp, Lanes lanes) {
    const WarpAccess done =
        form.execute(warp, lanes, address, Touch::read, [&](WarpAccess& access, int i) {
          Tile tile;
          for (int row = 0; row < 8; ++row)
            std::memcpy(&tile[row], access[8 * i + row].data, sizeof(tile[row]));
          warp.registers.write(
              results[i],
              std::bit_cast<PerLane<uint32_t>>(form.transposes ? transposed(tile) : tile), lanes);
        });
    for (int row : Each(done.maybe_unwritten()))
      for (int column = 0; column < 8; ++column)
        if (const Undefined undefined = done.unwritten(row, 2 * column, 2)) {
          const int place = form.transposes ? 8 * column + row % 8 : 8 * (row % 8) + column;
          warp.marks.taint(results[row / 8], place / 2,
                           {undefined.bits << 16 * (place % 2), undefined.origin});
        }
  };
}

Action store_matrix(Decoder& d) {
  const bool of_bytes = d.accept("b8");
  const MatrixMove form(d, of_bytes);
  const Address address = d.address(form.space);
  const auto values = d.sources(kB32, form.count);
  d.set_flow(Flow::own);
  return [=](Warp& warp, Lanes lanes) {
    form.execute(warp, lanes, address, Touch::write, [&](WarpAccess& access, int i) {
      const auto arranged = [&](const PerLane<uint32_t>& words) {
        const auto tile = std::bit_cast<Tile>(words);
        return !form.transposes ? tile : of_bytes ? transposed_bytes(tile) : transposed(tile);
      };
      const Tile tile = arranged(warp.registers.read<uint32_t>(values[i]));
      for (int row = 0; row < 8; ++row) access.store(8 * i + row, &tile[row]);
      if (!warp.marks.reads_undefined() || warp.marks.undefined_in(values[i]) == 0) return;

      PerLane<uint32_t> bits;
      for (int lane = 0; lane < kWarpSize; ++lane)
        bits[lane] = warp.marks.undefined_in(values[i], lane).bits;
      const auto halves = std::bit_cast<std::array<uint64_t, 16>>(arranged(bits));
      for (int half = 0; half < 16; ++half)
        if (!access.keeps_undefined(8 * i + half / 2, 8 * (half % 2), 8,
                                    {halves[half], warp.marks[values[i]].origin}))
          return warp.marks.require_defined(warp, values[i], lanes, "stored");
    });
  };
}

Action transpose_matrix(Decoder& d) {
  d.expect_all({"sync", "aligned", "m8n8", "trans", "b16"});
  d.converge_warp();
  d.set_flow(Flow::selection);
  const Operand result = d.result(kB32);
  const Operand source = d.source(kB32);
  return [=](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    const auto tile = std::bit_cast<Tile>(warp.registers.read<uint32_t>(source));
    warp.registers.write(result, std::bit_cast<PerLane<uint32_t>>(transposed(tile)), lanes);
  };
}

}  // namespace

void add_loads_and_stores(InstructionSet& set) {
  set["ld"] = set["ldu"] = load;
  set["st"] = store;
  set["st.bulk"] = store_zeroes;
  set["ldmatrix"] = load_matrix;
  set["stmatrix"] = store_matrix;
  set["movmatrix"] = transpose_matrix;
}

}  // namespace ww::sim
