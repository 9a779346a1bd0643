#include "compiler/tile/atomic_add.h"

#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/target/instruction.h"
#include "compiler/tile/clipping.h"

namespace ww::compiler {
namespace {

// Before Hopper, bfloat16 is added by trying until no other thread has come between.
void add_by_swapping(Builder& code, const Expr& pointer, const Expr& term) {
  const bool is_pair = term.type().is_vector();
  const std::string text = fmt::format(
      "{{ .reg .b{0} old, seen, sum, one; .reg .pred again; mov.b{0} one, {1}; "
      "ld.relaxed.gpu.{2}.b{0} seen, [%0]; retry: mov.b{0} old, seen; "
      "fma.rn.{3} sum, old, one, %1; atom.relaxed.gpu.{2}.cas.b{0} seen, [%0], old, sum; "
      "setp.ne.b{0} again, seen, old; @again bra retry; }}",
      term.type().bits(), is_pair ? "0x3f803f80" : "0x3f80", name_of(pointer.type().space),
      is_pair ? "bf16x2" : "bf16");
  code.call(kInlinePtx, {{text, Exprs{pointer, term}}});
}

}  // namespace

void add_atomically(Builder& code, const Expr& pointer, const Expr& run, DType dtype,
                    const Target& target) {
  const int bits = bits_of(dtype);
  if (bits < (is_float(dtype) ? 16 : 32)) {
    throw error("there is no atomic sum of {}", name_of(dtype))
        .with_fix("add into floats of at least 16 bits, or integers of at least 32");
  }
  const bool has_wide = target.has(Feature::wide_atomics);
  const bool takes_vectors =
      has_wide && is_float(dtype) && bits <= 32 && pointer.type().space == Space::global;
  const int width = std::min(run.type().bits(), takes_vectors ? 128 : std::max(bits, 32));
  const Type piece(dtype == DType::int64 ? DType::uint64 : dtype, width / bits);
  const Expr terms = code.let("terms", run);
  for (int i = 0; i < run.type().bits() / width; ++i) {
    const Expr place = apply(Op::offset, {pointer, integer(i * width / 8)});
    const Expr term = piece_of({&terms, 1}, piece, i);
    if (dtype == DType::bfloat16 && !has_wide) {
      add_by_swapping(code, place, term);
    } else {
      code.call("ptx.red", {{"add", place, term}});
    }
  }
}

}  // namespace ww::compiler
