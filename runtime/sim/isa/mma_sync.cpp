// mma.sync in its m16n8 shapes.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/matrix_operand.h"

namespace ww::sim {
namespace {

// Lane 4g + q holds rows g and g + 8 of A and of the result, column g of B, and columns 2q and
// 2q + 1 of the result.
void follow_undefined(Warp& warp, std::span<const Operand> results, std::span<const Operand> a,
                      std::span<const Operand> b, std::span<const Operand> c) {
  RegisterMarks& marks = warp.marks;
  const size_t per_register = 4 / results.size();
  for (size_t i = 0; i < 4; ++i) {
    const size_t which = i / per_register;
    const uint64_t bits = per_register == 1 ? UINT32_MAX : uint64_t{UINT16_MAX} << 16 * (i % 2);
    const auto spoil = [&](Operand source, int lane, Lanes from) {
      if ((marks.undefined_in(source) & from) != 0)
        marks.taint(results[which], lane, {bits, marks[source].origin}, true);
    };
    if (!c[which].constant && !marks[c[which]].is_product)
      marks.require_defined(warp, c[which], kAllLanes, "accumulated onto");
    for (int lane = 0; lane < kWarpSize; ++lane) {
      for (size_t r = i / 2; r < a.size(); r += 2) spoil(a[r], lane, Lanes{0xF} << lane / 4 * 4);
      for (const Operand column : b) spoil(column, lane, Lanes{0xF} << 4 * (lane % 4 * 2 + i % 2));
      if ((marks.undefined_in(c[which], lane).bits & bits) != 0 && marks[c[which]].is_product)
        spoil(c[which], lane, kAllLanes);
    }
  }
}

Action multiply_accumulate(Decoder& d) {
  d.expect_all({"sync", "aligned", "row", "col"});
  d.converge_warp();
  const std::vector<int> shape = d.accept_numbers("mnk");
  const MmaTypes types(d);
  const Accumulator type = types.accumulator;
  if (!d.accept(is_integer(types.a) ? "s32" : type == Accumulator::f16 ? "f16" : "f32"))
    d.fail("C and D of different types are not modelled");
  const OperandForm a_form{types.a, 16};
  const OperandForm b_form{types.b, 8};
  const int depth_bytes = shape.empty() ? 0 : shape[2] * bytes_of(types.a);
  if ((depth_bytes != 16 && depth_bytes != 32) || shape[0] != 16 || shape[1] != 8)
    d.fail("this shape is not modelled");

  const int count = type == Accumulator::f16 ? 2 : 4;
  const auto results = d.results(kB32, count);
  const auto a = d.sources(kB32, depth_bytes / 8);
  const auto b = d.sources(kB32, depth_bytes / 16);
  const auto c = d.sources(kB32, count);

  return [=, depth = shape[2]](Warp& warp, Lanes lanes) {
    warp.require_whole_warp(lanes);
    MatrixScratch& scratch = MatrixScratch::mine();
    scratch.a.gather_fragment(warp, a, 0);
    scratch.a.convert(a_form);
    for (size_t r = 0; r < b.size(); ++r) {
      const auto words = warp.registers.read<uint32_t>(b[r]);
      for (int n = 0; n < 8; ++n) std::memcpy(scratch.b[0].row(n) + 16 * r, &words[4 * n], 16);
    }
    scratch.b[0].convert(b_form);

    if (warp.marks.reads_undefined()) follow_undefined(warp, results, a, b, c);
    std::array<PerLane<uint32_t>, 4> addends{};
    for (int i = 0; i < count; ++i) {
      addends[i] = warp.registers.read<uint32_t>(c[i]);
    }
    for (int i = 0; i < count; ++i) warp.registers.write(results[i], addends[i], lanes);
    Matrix left = scratch.a.matrix();
    left.depth = depth;
    multiply_fragments(std::array{&warp}, results, type, left, scratch.b[0].matrix());
    if (Trace* trace = warp.cluster.trace)
      trace->note(Activity::mma, warp.witness(lanes), "registers @ registers");
    warp.cluster.count_flops(warp.instruction().site, uint64_t{2} * 16 * 8 * depth);
  };
}

}  // namespace

void add_mma_sync(InstructionSet& set) { set["mma"] = multiply_accumulate; }

}  // namespace ww::sim
