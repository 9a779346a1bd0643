// Instructions on a thread's own values, and those between the lanes of a warp.
#include <cctype>

#include "compiler/target/rows.h"

namespace ww::compiler {
namespace {

using namespace operands;
using enum DType;

void check_inline(const Call& call) {
  const std::string& text = *argument<std::string>(call, "template");
  Exprs operands = *argument<Exprs>(call, "args");
  if (call.result) operands.push_back(call.result);
  for (const Expr& operand : operands) {
    const int bits = operand.type().bits();
    if (operand.type().is_bool() || bits == 16 || bits == 32 || bits == 64) continue;
    throw error("a {} fits no PTX register", to_string(operand.type()))
        .with_fix("pass booleans, or values of 16, 32 or 64 bits");
  }
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\0' || static_cast<unsigned char>(text[i]) > 127) {
      throw error("PTX is ASCII text, but this template is not");
    }
    if (text[i] != '%') continue;
    size_t end = ++i;
    while (end < text.size() && std::isdigit(static_cast<unsigned char>(text[end])) != 0) ++end;
    if (end > i && (end - i > 4 || std::stoul(text.substr(i, end - i)) >= operands.size())) {
      throw error("the template names %{}, but has {} operands", text.substr(i, end - i),
                  operands.size())
          .with_fix("number them from %0, starting with the result if there is one");
    }
  }
}

Instruction approximate(std::string_view name, std::string_view doc, std::string_view ptx) {
  return {.name = name,
          .doc = doc,
          .operands = {value("x", kFloat32)},
          .result = kFloat32,
          .is_pure = true,
          .varies_by_lane = false,
          .ptx = ptx};
}

Instruction vote(std::string_view name, std::string_view doc, Type result, std::string_view ptx) {
  return {.name = name,
          .doc = doc,
          .operands = {value("mask", kUInt32), value("predicate", kBool)},
          .result = result,
          .ptx = ptx};
}

Instruction atomic(Space space, std::string_view ptx) {
  return {
      .name = "ptx.atom",
      .doc = "Combines `value` into `*ptr` atomically, and gives what was there.",
      .operands = {words("op", {"add", "min", "max"}), pointer("ptr", space),
                   number("value", {int32, uint32, uint64, float32}),
                   words("sem", {"relaxed", "acquire", "release", "acq_rel"}).or_else("relaxed"),
                   words("scope", {"cta", "gpu", "sys"}).or_else("gpu")},
      .result_like = "value",
      .ptx = ptx,
      .check = [](const Call& call) {
        if (call.result.type().is_float() && *argument<std::string>(call, "op") != "add") {
          throw error("the only atomic operation on floats is 'add'");
        }
      }};
}

}  // namespace

Rows thread_rows() {
  return {
      {.name = kInlinePtx,
       .doc = "Any PTX. `%0` is the result, if there is one, and the arguments follow.",
       .operands = {text("template"), anything("args"), text("return_type").optional(),
                    flag("volatile")},
       .check = check_inline},

      approximate("ptx.exp2", "An approximate `2 ** x`; subnormal results become 0.",
                  "ex2.approx.ftz.f32 $result, $x;"),
      approximate("ptx.log2", "An approximate base-2 logarithm.",
                  "lg2.approx.ftz.f32 $result, $x;"),
      approximate("ptx.rcp", "An approximate `1 / x`.", "rcp.approx.ftz.f32 $result, $x;"),
      approximate("ptx.rsqrt", "An approximate `1 / sqrt(x)`.",
                  "rsqrt.approx.ftz.f32 $result, $x;"),
      approximate("ptx.tanh", "An approximate hyperbolic tangent.", "tanh.approx.f32 $result, $x;"),

      {.name = "ptx.elect_sync",
       .doc = "True in one lane of the warp, and always the same one.",
       .result = kBool,
       .issuer = Scope::warp,
       .needs = Feature::clusters,
       .ptx = "elect.sync _|$result, 0xffffffff;"},
      vote("ptx.any_sync", "Whether `predicate` holds in any lane of `mask`.", kBool,
           "vote.sync.any.pred $result, $predicate, $mask;"),
      vote("ptx.all_sync", "Whether `predicate` holds in every lane of `mask`.", kBool,
           "vote.sync.all.pred $result, $predicate, $mask;"),
      vote("ptx.ballot_sync", "A bit for each lane of `mask` in which `predicate` holds.", kUInt32,
           "vote.sync.ballot.b32 $result, $predicate, $mask;"),
      {.name = "ptx.shfl_sync",
       .doc = "Another lane's `value`: lane `lane`'s for 'idx', or that of the lane at a distance "
              "for 'bfly' (an XOR), 'up' and 'down'.",
       .operands = {words("mode", {"idx", "bfly", "up", "down"}),
                    number("value", {int32, uint32, float32}), value("lane", kUInt32),
                    value("clamp", kUInt32).or_else(31), value("mask", kUInt32).or_else(-1)},
       .result_like = "value",
       .ptx = "shfl.sync.$mode.b32 $result, $value, $lane, $clamp, $mask;"},

      atomic(Space::shared,
             "atom.$sem.$scope.shared::cta.$op.${value:type} $result, [$ptr], $value;"),
      atomic(Space::global, "atom.$sem.$scope.global.$op.${value:type} $result, [$ptr], $value;"),

      {.name = "ptx.map_shared_rank",
       .doc = "The address of `ptr`'s twin in the cluster's CTA `rank`.",
       .operands = {pointer("ptr", Space::cluster, Access::none), value("rank", kUInt32)},
       .result = Type::pointer(Space::cluster),
       .needs = Feature::clusters,
       .is_pure = true,
       .varies_by_lane = false,
       .ptx = "mapa.shared::cluster.u32 $result, $ptr, $rank;"},
      {.name = "ptx.setmaxnreg",
       .doc = "Raises (`inc`) or lowers the registers of each of the warpgroup's threads to `n`.",
       .operands = {choice("inc", {{"False", "dec"}, {"True", "inc"}}), immediate("n", 24, 256, 8)},
       .issuer = Scope::warpgroup,
       .needs = Feature::register_budgets,
       .ptx = "setmaxnreg.$inc.sync.aligned.u32 $n;"},
      {.name = "ptx.pin",
       .doc = "Emits nothing, but keeps the compiler from moving uses of `registers` across it.",
       .operands = {registers("registers", Access::updates)},
       .ptx = "${registers:given}"},
  };
}

}  // namespace ww::compiler
