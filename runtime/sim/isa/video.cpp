// The video instructions: integer arithmetic on the bytes and halves of a word.
#include <algorithm>
#include <span>

#include "runtime/sim/isa/instruction_set.h"
#include "runtime/sim/isa/lanewise.h"

namespace ww::sim {
namespace {

enum class Operation : uint8_t { add, subtract, average, distance, min, max, left, right, compare };

// A register and what follows its dot, as in %r1.b3210.
struct Selected {
  Operand operand;
  int bits = 32;                 // of each part
  int count = 0;                 // of parts, or none if there is no dot
  std::array<int, 4> indices{};  // the last written first

  Selected(Decoder& d, bool is_result) {
    ptx::Term term = d.term();
    if (const size_t dot = term.name.rfind('.');
        dot != std::string_view::npos && term.name.size() > dot + 2) {
      const std::string_view suffix = term.name.substr(dot + 1);
      bits = suffix[0] == 'b' ? 8 : 16;
      count = static_cast<int>(suffix.size()) - 1;
      for (int i = 0; i < std::min(count, 4); ++i) indices[i] = suffix[count - i] - '0';
      const auto exists = [&](int index) { return index >= 0 && index < 64 / bits; };
      if (count > 4 || (suffix[0] != 'b' && suffix[0] != 'h') ||
          !std::ranges::all_of(indices, exists))
        d.fail(message(".{} selects no part of a register", suffix));
      term.name = term.name.substr(0, dot);
    }
    operand = is_result ? d.result(term, kB32) : d.source(term, kB32);
  }
};

int64_t part_of(uint64_t word, int index, int bits, bool is_signed) {
  const uint64_t shifted = word >> index * bits;
  return is_signed ? sign_extend(shifted, bits) : static_cast<int64_t>(low_bits(shifted, bits));
}

uint32_t with_part(uint32_t word, int index, int bits, int64_t value) {
  const uint64_t mask = low_bits(~uint64_t{0}, bits) << index * bits;
  return (word & ~mask) | (static_cast<uint64_t>(value) << index * bits & mask);
}

// What is done to one pair of parts.
class Step {
 public:
  Step(Decoder& d, Operation operation)
      : gives_signed(operation != Operation::compare && d.type().is_signed()),
        a_is_signed(d.type().is_signed()),
        b_is_signed(d.type().is_signed()),
        operation_(operation),
        saturates_(d.accept("sat")) {
    if (operation == Operation::compare)
      test_ = d.expect_one_of({"eq", "ne", "lt", "le", "gt", "ge"});
    if (operation == Operation::left || operation == Operation::right)
      wraps_ = d.expect_one_of({"clamp", "wrap"}) == 1;
    d.set_flow(Flow::selection);
  }

  bool gives_signed, a_is_signed, b_is_signed;

  [[nodiscard]] int64_t operator()(int64_t a, int64_t b, int bits) const {
    const int64_t exact = apply(a, b);
    const int64_t least = gives_signed ? -(int64_t{1} << (bits - 1)) : 0;
    return saturates_ ? std::clamp(exact, least, least + (int64_t{1} << bits) - 1) : exact;
  }

 private:
  [[nodiscard]] int64_t apply(int64_t a, int64_t b) const {
    const int64_t shift = wraps_ ? b & 31 : std::clamp<int64_t>(b, 0, 32);
    switch (operation_) {
      case Operation::add: return a + b;
      case Operation::subtract: return a - b;
      case Operation::average: return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;
      case Operation::distance: return std::abs(a - b);
      case Operation::min: return std::min(a, b);
      case Operation::max: return std::max(a, b);
      case Operation::left: return sign_extend(static_cast<uint64_t>(a) << shift, 34);
      case Operation::right: return a >> shift;
      default: return std::array{a == b, a != b, (a < b), a <= b, (a > b), a >= b}[test_] ? 1 : 0;
    }
  }

  Operation operation_;
  bool saturates_;
  bool wraps_ = false;
  int test_ = 0;
};

Action on_one_part(Decoder& d, Operation operation) {
  const Step step(d, operation);
  const auto then = d.accept_one_of({"add", "min", "max"});
  std::array parts{Selected(d, true), Selected(d, false), Selected(d, false)};
  for (const Selected& each : parts)
    if (each.count > 1 || each.indices[0] * each.bits >= 32) d.fail("expected one part");
  const Operand third = then || parts[0].bits < 32 ? d.source(kB32) : d.symbols.constant(0, false);
  return lanewise_on(
      parts[0].operand, {parts[1].operand, parts[2].operand, third},
      [=](uint32_t a, uint32_t b, uint32_t c) {
        int64_t value =
            step(part_of(a, parts[1].indices[0], parts[1].bits, step.a_is_signed),
                 part_of(b, parts[2].indices[0], parts[2].bits, step.b_is_signed), parts[0].bits);
        const int64_t other = part_of(c, 0, 32, step.gives_signed);
        if (then)
          value = std::array{value + other, std::min(value, other), std::max(value, other)}[*then];
        return with_part(c, parts[0].indices[0], parts[0].bits, value);
      });
}

// The parts of a and b are numbered through both, a's first.
Action on_each_part(Decoder& d, Operation operation, int count) {
  const Step step(d, operation);
  const bool accumulates = d.accept("add");
  const int bits = 32 / count;
  std::array parts{Selected(d, true), Selected(d, false), Selected(d, false)};
  for (Selected& each : parts) {
    if (each.count > 0) continue;
    each.count = count;
    each.bits = bits;
    for (int i = 0; i < count; ++i) each.indices[i] = &each == &parts[2] ? count + i : i;
  }
  if (std::ranges::count(parts, bits, &Selected::bits) != 3 ||
      std::ranges::max(parts[0].indices) >= count || parts[1].count != count ||
      parts[2].count != count)
    d.fail(message("expected {} parts of {} bits", count, bits));
  return lanewise_on(parts[0].operand, {parts[1].operand, parts[2].operand, d.source(kB32)},
                     [=](uint32_t a, uint32_t b, uint32_t c) {
                       const uint64_t both = uint64_t{b} << 32 | a;
                       for (const int i : std::span(parts[0].indices).first(parts[0].count)) {
                         const int64_t value =
                             step(part_of(both, parts[1].indices[i], bits, step.a_is_signed),
                                  part_of(both, parts[2].indices[i], bits, step.b_is_signed), bits);
                         c = accumulates ? c + static_cast<uint32_t>(value)
                                         : with_part(c, i, bits, value);
                       }
                       return c;
                     });
}

template <Operation Which>
void add_forms(InstructionSet& set, const std::string& name) {
  if (Which != Operation::average) set[name] = [](Decoder& d) { return on_one_part(d, Which); };
  if (Which == Operation::left || Which == Operation::right) return;
  set[name + "2"] = [](Decoder& d) { return on_each_part(d, Which, 2); };
  set[name + "4"] = [](Decoder& d) { return on_each_part(d, Which, 4); };
}

}  // namespace

void add_video(InstructionSet& set) {
  add_forms<Operation::add>(set, "vadd");
  add_forms<Operation::subtract>(set, "vsub");
  add_forms<Operation::average>(set, "vavrg");
  add_forms<Operation::distance>(set, "vabsdiff");
  add_forms<Operation::min>(set, "vmin");
  add_forms<Operation::max>(set, "vmax");
  add_forms<Operation::left>(set, "vshl");
  add_forms<Operation::right>(set, "vshr");
  add_forms<Operation::compare>(set, "vset");
}

}  // namespace ww::sim
