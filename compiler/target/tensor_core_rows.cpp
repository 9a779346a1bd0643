// mma.sync, Hopper's wgmma and Blackwell's tcgen05.
#include <bit>

#include "compiler/target/rows.h"

namespace ww::compiler {
namespace {

using namespace operands;
using enum Access;
using enum Feature;

Operand tmem(std::string_view name) { return value(name, kUInt32); }
Operand descriptor(std::string_view name) { return value(name, kUInt64); }
Operand tmem_shape() { return words("shape", {"32x32b", "16x64b", "16x128b", "16x256b"}); }

void check_count(const Call& call, std::string_view name, int64_t expected) {
  const Region* span = argument<Region>(call, name);
  if (span == nullptr || register_count(*span) == expected) return;
  throw error("'{}' of T.{} must be {} registers, but is {}", name, call.instruction->name,
              expected, register_count(*span));
}

int64_t constant_of(const Call& call, std::string_view name) {
  return argument<Expr>(call, name)->constant().value_or(0);
}

void check_columns(const Call& call) {
  if (!std::has_single_bit(static_cast<uint64_t>(constant_of(call, "n_cols")))) {
    throw error("tensor memory comes in 32, 64, 128, 256 or 512 columns, not {}",
                constant_of(call, "n_cols"));
  }
}

void check_tmem_access(const Call& call) {
  const std::string& shape = *argument<std::string>(call, "shape");
  const int64_t repeats = constant_of(call, "repeats");
  const int64_t count = repeats * (shape == "16x256b" ? 4 : shape == "16x128b" ? 2 : 1);
  if (!std::has_single_bit(static_cast<uint64_t>(repeats)) || count > 128) {
    throw error("'repeats' must be a power of two that makes at most 128 registers");
  }
  check_count(call, "registers", count);
}

void check_wgmma(const Call& call) {
  check_count(call, "d", constant_of(call, "n") / 2);
  check_count(call, "a", 4);
  const std::string& types = *argument<std::string>(call, "types");
  const bool is_16_bit = types == "f16.f16" || types == "bf16.bf16";
  for (const std::string_view name : {"trans_a", "trans_b"}) {
    if (!position_of(call.instruction->operands, name)) continue;
    if ((argument<Expr>(call, name) != nullptr) != is_16_bit) {
      throw error("'{}' must be given for f16 and bf16, and for no other types", name);
    }
  }
}

Instruction mma_row(std::string_view name, const Operand& types, Feature needs,
                    std::string_view ptx) {
  return {
      .name = name,
      .doc = "`d += a @ b` on a warp's fragments, into float32, or int32 for integers.",
      .operands = {registers("d", updates), registers("a", reads), registers("b", reads), types},
      .issuer = Scope::warp,
      .needs = needs,
      .ptx = ptx,
      .check = [](const Call& call) {
        check_count(call, "d", 4);
        check_count(call, "a", 4);
        check_count(call, "b", 2);
      }};
}

Instruction scaled_mma_row(const Operand& types, std::string_view ptx) {
  Instruction row = mma_row("ptx.mma.block_scale", types, scaled_mma_sync, ptx);
  row.doc =
      "The same, with scales for each row of `a` and of `b`, a byte each from the word's `byte` "
      "on. Lanes 4g and 4g + 1 give `sfa` for rows g and g + 8, and lane 4g gives `sfb`.";
  row.operands.insert(row.operands.begin() + 3, {value("sfa", kUInt32), value("sfb", kUInt32)});
  row.operands.push_back(immediate("byte", 0, 3).or_else(int64_t{0}));
  return row;
}

Instruction wgmma_row(Signature operands, std::string_view ptx) {
  const Operand types = choice("types", {{"f16.f16", "k16.f32.f16.f16"},
                                         {"bf16.bf16", "k16.f32.bf16.bf16"},
                                         {"tf32.tf32", "k8.f32.tf32.tf32"},
                                         {"e4m3.e4m3", "k32.f32.e4m3.e4m3"},
                                         {"e4m3.e5m2", "k32.f32.e4m3.e5m2"},
                                         {"e5m2.e4m3", "k32.f32.e5m2.e4m3"},
                                         {"e5m2.e5m2", "k32.f32.e5m2.e5m2"}});
  operands.insert(operands.begin(), registers("d", updates));
  operands.insert(operands.begin() + 2,
                  {descriptor("b"), value("accum", kBool), immediate("n", 8, 256, 8), types});
  return {.name = "ptx.wgmma.mma_async",
          .doc = "Starts `d = a @ b`, or `d += a @ b` if `accum`, on 64 rows and `n` columns.",
          .operands = std::move(operands),
          .issuer = Scope::warpgroup,
          .needs = wgmma,
          .starts = AsyncUnit::wgmma,
          .ptx = ptx,
          .check = check_wgmma};
}

Instruction tcgen05_mma_row(std::string_view name, std::string_view doc, const Operand& a,
                            std::string_view ptx) {
  return {
      .name = name,
      .doc = doc,
      .operands = {tmem("d"), a, descriptor("b"), value("idesc", kUInt32), value("accum", kBool),
                   words("kind", {"f16", "tf32", "f8f6f4"}), cta_group()},
      .needs = tcgen05,
      .ptx = ptx};
}

// It is for one CTA, so it lacks the last operand.
Instruction weight_stationary(Instruction row) {
  row.operands.pop_back();
  return row;
}

Instruction block_scaled_mma_row(std::string_view name, std::string_view doc, const Operand& a,
                                 std::string_view ptx) {
  const Operand kind = choice("kind", {{"mxf8f6f4", "mxf8f6f4.block_scale.block32"},
                                       {"mxf4", "mxf4.block_scale.block32"},
                                       {"mxf4nvf4", "mxf4nvf4.block_scale.block16"}});
  return {.name = name,
          .doc = doc,
          .operands = {tmem("d"), a, descriptor("b"), value("idesc", kUInt32), tmem("sfa"),
                       tmem("sfb"), value("accum", kBool), kind, cta_group()},
          .needs = tcgen05,
          .ptx = ptx};
}

}  // namespace

Rows tensor_core_rows() {
  const Operand trans_a = immediate("trans_a", 0, 1).optional();
  const Operand trans_b = immediate("trans_b", 0, 1).optional();
  return {
      mma_row("ptx.mma.m16n8k16", words("type", {"f16", "bf16"}), portable,
              "mma.sync.aligned.m16n8k16.row.col.f32.$type.$type.f32 $d, $a, $b, $d;"),
      mma_row("ptx.mma.m16n8k8", words("type", {"tf32"}), portable,
              "mma.sync.aligned.m16n8k8.row.col.f32.$type.$type.f32 $d, $a, $b, $d;"),
      mma_row("ptx.mma.m16n8k32", words("types", {"s8.s8", "s8.u8", "u8.s8", "u8.u8"}), portable,
              "mma.sync.aligned.m16n8k32.row.col.s32.$types.s32 $d, $a, $b, $d;"),
      mma_row("ptx.mma.m16n8k32",
              words("types", {"e4m3.e4m3", "e4m3.e5m2", "e5m2.e4m3", "e5m2.e5m2"}), fp8,
              "mma.sync.aligned.m16n8k32.row.col.f32.$types.f32 $d, $a, $b, $d;"),
      scaled_mma_row(
          words("types", {"e4m3.e4m3", "e4m3.e5m2", "e5m2.e4m3", "e5m2.e5m2", "e4m3.e2m1",
                          "e5m2.e2m1", "e2m1.e4m3", "e2m1.e5m2"}),
          "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.$types"
          ".f32.ue8m0 $d, $a, $b, $d, $sfa, {$byte, 0}, $sfb, {$byte, 0};"),
      scaled_mma_row(
          choice("types",
                 {{"mxfp4", "kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"},
                  {"nvfp4", "kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"}}),
          "mma.sync.aligned.m16n8k64.row.col.$types $d, $a, $b, $d, $sfa, {$byte, 0}, $sfb, "
          "{$byte, 0};"),

      wgmma_row({descriptor("a"), trans_a, trans_b},
                "wgmma.mma_async.sync.aligned.m64n$n$types $d, $a, $b, $accum, 1, 1"
                "<, $trans_a, $trans_b>;"),
      wgmma_row({registers("a", reads), trans_b},
                "wgmma.mma_async.sync.aligned.m64n$n$types $d, $a, $b, $accum, 1, 1<, $trans_b>;"),
      {.name = "ptx.wgmma.fence",
       .doc = "Orders earlier accesses to registers before the wgmmas that follow.",
       .issuer = Scope::warpgroup,
       .needs = wgmma,
       .prepares = AsyncUnit::wgmma,
       .ptx = "wgmma.fence.sync.aligned;"},
      {.name = "ptx.wgmma.commit_group",
       .doc = "Closes a group of wgmmas.",
       .issuer = Scope::warpgroup,
       .needs = wgmma,
       .ptx = "wgmma.commit_group.sync.aligned;"},
      {.name = "ptx.wgmma.wait_group",
       .doc = "Waits for all but the newest `n` groups.",
       .operands = {immediate("n", 0, 7).or_else(int64_t{0})},
       .issuer = Scope::warpgroup,
       .needs = wgmma,
       .awaits = AsyncUnit::wgmma,
       .ptx = "wgmma.wait_group.sync.aligned $n;"},

      {.name = "ptx.tcgen05.alloc",
       .doc =
           "Waits for `n_cols` free columns of tensor memory, and writes their address to `ptr`.",
       .operands = {pointer("ptr", Space::shared, writes), immediate("n_cols", 32, 512),
                    cta_group()},
       .issuer = Scope::warp,
       .needs = tcgen05,
       .ptx = "tcgen05.alloc.cta_group::$cta_group.sync.aligned.shared::cta.b32 [$ptr], $n_cols;",
       .check = check_columns},
      {.name = "ptx.tcgen05.dealloc",
       .doc = "Frees tensor memory.",
       .operands = {tmem("taddr"), immediate("n_cols", 32, 512), cta_group()},
       .issuer = Scope::warp,
       .needs = tcgen05,
       .ptx = "tcgen05.dealloc.cta_group::$cta_group.sync.aligned.b32 $taddr, $n_cols;",
       .check = check_columns},
      {.name = "ptx.tcgen05.relinquish_alloc_permit",
       .doc = "Promises that this CTA allocates no more tensor memory.",
       .operands = {cta_group()},
       .issuer = Scope::warp,
       .needs = tcgen05,
       .ptx = "tcgen05.relinquish_alloc_permit.cta_group::$cta_group.sync.aligned;"},
      tcgen05_mma_row(
          "ptx.tcgen05.mma", "Starts `d = a @ b`, or `d += a @ b` if `accum`, from shared memory.",
          descriptor("a"),
          "tcgen05.mma.cta_group::$cta_group.kind::$kind [$d], $a, $b, $idesc, $accum;"),
      tcgen05_mma_row(
          "ptx.tcgen05.mma.tmem_a", "The same, with `a` in tensor memory.", tmem("a"),
          "tcgen05.mma.cta_group::$cta_group.kind::$kind [$d], [$a], $b, $idesc, $accum;"),
      weight_stationary(tcgen05_mma_row(
          "ptx.tcgen05.mma.ws",
          "The weight-stationary MMA, which folds the columns of 64 rows to fill every lane.",
          descriptor("a"),
          "tcgen05.mma.ws.cta_group::1.kind::$kind [$d], $a, $b, $idesc, $accum;")),
      weight_stationary(tcgen05_mma_row(
          "ptx.tcgen05.mma.ws.tmem_a", "The same, with `a` in tensor memory.", tmem("a"),
          "tcgen05.mma.ws.cta_group::1.kind::$kind [$d], [$a], $b, $idesc, $accum;")),
      block_scaled_mma_row("ptx.tcgen05.mma.block_scale",
                           "An MMA with a scale for every 32 values along K, or 16 for 'mxf4nvf4'.",
                           descriptor("a"),
                           "tcgen05.mma.cta_group::$cta_group.kind::$kind [$d], $a, $b, $idesc, "
                           "[$sfa], [$sfb], $accum;"),
      block_scaled_mma_row("ptx.tcgen05.mma.block_scale.tmem_a",
                           "The same, with `a` in tensor memory.", tmem("a"),
                           "tcgen05.mma.cta_group::$cta_group.kind::$kind [$d], [$a], $b, $idesc, "
                           "[$sfa], [$sfb], $accum;"),
      {.name = "ptx.tcgen05.cp",
       .doc = "Starts a copy of a matrix from shared to tensor memory. 32 rows go to every warp's "
              "lanes, each half of 64 to the pair of warps named, and 4 to one warp each.",
       .operands = {tmem("taddr"), descriptor("src"),
                    choice("shape", {{"128x256b", "128x256b"},
                                     {"128x128b", "128x128b"},
                                     {"64x128b.02_13", "64x128b.warpx2::02_13"},
                                     {"64x128b.01_23", "64x128b.warpx2::01_23"},
                                     {"32x128b", "32x128b.warpx4"},
                                     {"4x256b", "4x256b"}}),
                    cta_group()},
       .needs = tcgen05,
       .ptx = "tcgen05.cp.cta_group::$cta_group.$shape [$taddr], $src;"},
      {.name = "ptx.tcgen05.commit",
       .doc = "Arrives on `bar`, in each CTA of `cta_mask` if it is given, once this thread's "
              "earlier MMAs have finished.",
       .operands = {pointer("bar", Space::cluster), cta_group(), cta_mask()},
       .needs = tcgen05,
       .ptx = "tcgen05.commit.cta_group::$cta_group.mbarrier::arrive::one.shared::cluster"
              "<${cta_mask:given}.multicast::cluster>.b64 [$bar]<, $cta_mask>;"},
      {.name = "ptx.tcgen05.ld",
       .doc = "Starts a load from the warp's lanes of tensor memory.",
       .operands = {registers("registers", writes), tmem("taddr"), tmem_shape(),
                    immediate("repeats", 1, 128)},
       .issuer = Scope::warp,
       .needs = tcgen05,
       .starts = AsyncUnit::tmem_load,
       .ptx = "tcgen05.ld.sync.aligned.$shape.x$repeats.b32 $registers, [$taddr];",
       .check = check_tmem_access},
      {.name = "ptx.tcgen05.st",
       .doc = "Starts a store to the warp's lanes of tensor memory.",
       .operands = {tmem("taddr"), registers("registers", reads), tmem_shape(),
                    immediate("repeats", 1, 128)},
       .issuer = Scope::warp,
       .needs = tcgen05,
       .ptx = "tcgen05.st.sync.aligned.$shape.x$repeats.b32 [$taddr], $registers;",
       .check = check_tmem_access},
      {.name = "ptx.tcgen05.wait.ld",
       .doc = "Waits for this thread's loads from tensor memory.",
       .issuer = Scope::warp,
       .needs = tcgen05,
       .awaits = AsyncUnit::tmem_load,
       .ptx = "tcgen05.wait::ld.sync.aligned;"},
      {.name = "ptx.tcgen05.wait.st",
       .doc = "Waits for this thread's stores to tensor memory.",
       .issuer = Scope::warp,
       .needs = tcgen05,
       .ptx = "tcgen05.wait::st.sync.aligned;"},
      {.name = "ptx.tcgen05.fence.before_thread_sync",
       .doc = "Orders earlier tcgen05 work before the signal that follows.",
       .needs = tcgen05,
       .ptx = "tcgen05.fence::before_thread_sync;"},
      {.name = "ptx.tcgen05.fence.after_thread_sync",
       .doc = "Orders later tcgen05 work after the wait that came before.",
       .needs = tcgen05,
       .ptx = "tcgen05.fence::after_thread_sync;"},
  };
}

}  // namespace ww::compiler
