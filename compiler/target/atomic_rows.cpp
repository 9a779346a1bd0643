// Accesses that other threads may make at the same time: atomics, acquire loads and release stores.
#include "compiler/target/rows.h"

namespace ww::compiler {
namespace {

using namespace operands;
using enum DType;

Type type_of_value(const Call& call) { return argument<Expr>(call, "value")->type(); }

void check_atomic(const Call& call) {
  const Type type = type_of_value(call);
  const auto* op = argument<std::string>(call, "op");
  if (is_float(type.dtype) && op != nullptr && (*op == "min" || *op == "max")) {
    throw error("there is no atomic '{}' of floats", *op).with_fix("loop on T.ptx.atom.cas");
  }
  const Expr* expected = argument<Expr>(call, "expected");
  if (expected != nullptr && expected->type().bits() != type.bits()) {
    throw error("'expected' is a {}, but 'value' is a {}", to_string(expected->type()),
                to_string(type));
  }
}

Feature feature_of_value(const Call& call) {
  const Type type = type_of_value(call);
  const bool is_wide = type.dtype == bfloat16 || (type.is_vector() && type.bits() > 32);
  return is_wide ? Feature::wide_atomics : Feature::portable;
}

void add_rows(Rows& rows, Space space) {
  const Operand place = pointer("ptr", space);
  const Operand scope = words("scope", {"cta", "gpu", "sys"}).or_else("gpu");
  const Operand sem = words("sem", {"relaxed", "acquire", "release", "acq_rel"}).or_else("relaxed");
  const Operand releasing = words("sem", {"relaxed", "release"});
  const Operand op = words("op", {"add", "min", "max"});
  const std::vector<Type> plain{int32, uint32, uint64, float32};
  std::vector<Type> terms{int32,   uint32,       uint64,   float32,      float64,
                          float16, {float16, 2}, bfloat16, {bfloat16, 2}};
  if (space == Space::global) {
    terms.insert(
        terms.end(),
        {{float32, 2}, {float32, 4}, {float16, 4}, {float16, 8}, {bfloat16, 4}, {bfloat16, 8}});
  }

  rows.push_back(
      {.name = "ptx.atom",
       .doc =
           "Combines `value` into `*ptr` atomically, and gives what was there. A vector is atomic "
           "lane by lane. bfloat16 needs sm_90a or later, as do vectors beyond 32 bits, which "
           "are for global memory.",
       .operands = {op, place, number("value", terms), sem, scope},
       .result_like = "value",
       .also_needs = feature_of_value,
       .ptx = "atom.$sem.$scope.${ptr:type}.$op${value:of_words} ${result:words}, [$ptr], "
              "${value:words};",
       .check = check_atomic});
  rows.push_back(
      {.name = "ptx.atom.bits",
       .doc = "The same, for the operations on bits.",
       .operands = {words("op", {"and", "or", "xor", "exch"}), place, number("value", plain), sem,
                    scope},
       .result_like = "value",
       .ptx = "atom.$sem.$scope.${ptr:type}.$op.b${value:bits} $result, [$ptr], $value;"});
  rows.push_back(
      {.name = "ptx.atom.cas",
       .doc = "Stores `value` if `*ptr` has the bits of `expected`, and gives what was there.",
       .operands = {place, number("expected", plain), number("value", plain), sem, scope},
       .result_like = "value",
       .ptx = "atom.$sem.$scope.${ptr:type}.cas.b${value:bits} $result, [$ptr], $expected, $value;",
       .check = check_atomic});
  rows.push_back(
      {.name = "ptx.red",
       .doc = "As `atom`, but it gives nothing, and so waits for nothing.",
       .operands = {op, place, number("value", terms), releasing.or_else("relaxed"), scope},
       .also_needs = feature_of_value,
       .ptx = "red.$sem.$scope.${ptr:type}.$op${value:of_words} [$ptr], ${value:words};",
       .check = check_atomic});

  const Operand dtype = choice("dtype", {{"int32", "b32"},
                                         {"uint32", "b32"},
                                         {"float32", "b32"},
                                         {"int64", "b64"},
                                         {"uint64", "b64"}});
  rows.push_back(
      {.name = "ptx.ld",
       .doc =
           "Reads what other threads may be writing. With 'acquire', the default, the thread then "
           "sees all that came before the release whose value it read.",
       .operands = {pointer("ptr", space, Access::reads), dtype,
                    words("sem", {"relaxed", "acquire"}).or_else("acquire"), scope},
       .result_like = "dtype",
       .ptx = "ld.$sem.$scope.${ptr:type}.$dtype $result, [$ptr];"});
  rows.push_back(
      {.name = "ptx.st",
       .doc = "Writes what other threads may be reading. With 'release', the default, it publishes "
              "all that came before.",
       .operands = {pointer("ptr", space, Access::writes),
                    number("value", {int32, uint32, float32, int64, uint64}),
                    releasing.or_else("release"), scope},
       .ptx = "st.$sem.$scope.${ptr:type}.b${value:bits} [$ptr], $value;"});
}

}  // namespace

Rows atomic_rows() {
  Rows rows;
  for (const Space space : {Space::shared, Space::global}) add_rows(rows, space);
  return rows;
}

}  // namespace ww::compiler
