// mma.sync in its m16n8 shapes.
#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/matrix_operand.h"

namespace ww::sim {
namespace {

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

    std::array<PerLane<uint32_t>, 4> addends{};
    for (int i = 0; i < count; ++i) {
      warp.marks.require_defined(warp, c[i], lanes, "accumulated onto");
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
