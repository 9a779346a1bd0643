#include "runtime/sim/isa/tcgen05_descriptor.h"

namespace ww::sim {
namespace {

std::optional<Element> element_of(MmaKind kind, int code) {
  using enum Element;
  const auto among = [&](std::initializer_list<std::optional<Element>> choices) {
    return code < std::ssize(choices) ? choices.begin()[code] : std::nullopt;
  };
  switch (kind) {
    case MmaKind::f16: return among({f16, bf16});
    case MmaKind::tf32: return among({{}, {}, tf32});
    case MmaKind::i8: return among({u8, s8});
    case MmaKind::f8f6f4:
    case MmaKind::mxf8f6f4: return among({e4m3, e5m2, {}, e2m3, e3m2, e2m1});
    default: return among({{}, e2m1});
  }
}

int depth_bytes_of(MmaKind kind, uint32_t bits) {
  const auto has = [&](int bit) { return (bits >> bit & 1) != 0; };
  if (kind >= MmaKind::mxf4) return kDepthBytes + (has(31) ? 16 : 0) + (has(3) ? 32 : 0);
  const bool doubled = kind == MmaKind::mxf8f6f4 ? has(31) : kind == MmaKind::f8f6f4 && has(29);
  return doubled ? 2 * kDepthBytes : kDepthBytes;
}

}  // namespace

InstructionDescriptor::InstructionDescriptor(const Warp& warp, int lane, uint32_t bits,
                                             const MmaOpcode& opcode) {
  const MmaKind kind = opcode.kind;
  const int group = opcode.group;
  const auto field = [&](int first, int count) {
    return static_cast<int>(low_bits(bits >> first, count));
  };
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      warp.fault(
          Rule::invalid_operand, lane_bit(lane),
          message("the instruction descriptor {:#010x} (M = {}, N = {}) {}", bits, m, n, problem));
  };

  m = field(24, 5) << 4;
  n = field(17, 6) << 3;
  const bool dense = kind >= MmaKind::mxf4;
  const auto a_element = element_of(kind, field(7, 3));
  const auto b_element = element_of(kind, field(10, dense ? 2 : 3));
  require(field(2, 1) == 0, "asks for sparsity, which is not modelled");
  require(a_element && b_element, "has an operand type that its .kind lacks");
  const int depth = depth_bytes_of(kind, bits);
  require(depth <= opcode.chip.mma_depth_bytes, "has a K that the target lacks");
  a = {a_element.value(), m / group, field(15, 1) == 1, field(13, 1) == 1, dense, depth};
  b = {b_element.value(), n / group, field(16, 1) == 1, field(14, 1) == 1, dense, depth};

  require(!is_block_scaled(kind) || field(24, 3) == 0,
          "asks for UE5M3 scales or scales in 128 lanes, which are not modelled");
  const bool short_m_allowed = group == 2 || !is_block_scaled(kind);
  require(a.rows == 128 || (a.rows == 64 && short_m_allowed) ||
              (a.rows == 32 && opcode.weight_stationary),
          "has an M that this instruction lacks");
  const int step = group * (b.mn_major && bytes_of(b.element) == 1 ? 16 : 8);
  require(opcode.weight_stationary ? n == 64 || n == 128 || n == 256
                                   : n > 0 && n <= kMaxColumns && n % step == 0,
          "has an N that this instruction lacks");
  for (const OperandForm& form : {a, b})
    require(!form.mn_major || !is_sub_byte(form.element), "makes a sub-byte operand MN-major");

  if (is_block_scaled(kind)) {
    scales_are_e8m0 = field(23, 1) == 1;
    a_scale_id = field(29, 2);
    b_scale_id = field(4, 2);
    require(scales_are_e8m0 || kind == MmaKind::mxf4nvf4, "has a scale type that its .kind lacks");
    return;
  }
  const int code = field(4, 2);
  const bool may_be_f16 = kind == MmaKind::f8f6f4 || a.element == Element::f16;
  require(kind == MmaKind::i8 ? code == 2 : code == 1 || (code == 0 && may_be_f16),
          "has an accumulator type that its operands lack");
  if (code == 0) accumulator = Accumulator::f16;
  if (code == 2) accumulator = field(3, 1) == 1 ? Accumulator::saturating_s32 : Accumulator::s32;
}

}  // namespace ww::sim
