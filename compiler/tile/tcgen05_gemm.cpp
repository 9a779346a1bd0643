// Products on Blackwell's tensor cores: one tcgen05.mma for each step of K.
#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/layout/hardware.h"
#include "compiler/tile/block_scales.h"

namespace ww::compiler {
namespace {

// The address of a tile that lies in tensor memory as datapath `path` needs it.
OrRefusal<Expr> on_datapath(const Tile& tile, char path, const Analyzer& known) {
  if (auto refusal = irregular(tile)) return *refusal;
  const auto lane = constant_value(tile.start(Axis::TLane), known);
  const bool starts_well = lane == 0 || (lane == 16 && path == 'F');
  if (!starts_well ||
      tile.layout() != tmem_datapath_layout(path, tile.shape[0], tile.shape[1]).canonical()) {
    return refuse("the tile of {} must have tmem_datapath_layout(\"{}\", ...)", tile.name(), path);
  }
  return tmem_start(tile, known);
}

// Where 64 rows of C fold their columns over all the lanes, each half reads a copy of A of its own.
OrRefusal<Expr> operand_on_datapath(const Tile& a, char path, const Analyzer& known) {
  if (path != 'B' && path != 'E') return on_datapath(a, path, known);
  if (auto refusal = irregular(a)) return *refusal;
  const Layout rows{{{a.shape[0], 1, Axis::TLane}, {a.shape[1], 1, Axis::TCol}}};
  if (a.layout() != rows || constant_value(a.start(Axis::TLane), known) != 0 ||
      a.buffer->layout->canonical().replica != Iters{{2, 64, Axis::TLane}}) {
    return refuse("the tile of {} must have a row on each of 64 lanes, and R[2 : 64 @ TLane]",
                  a.name());
  }
  return tmem_start(a, known);
}

// One CTA's 64 rows take half of the lanes or, by the weight-stationary MMA, fold over them all.
char datapath_of(const Tile& c, int cta_group) {
  if (c.shape[0] == 128) return cta_group == 1 ? 'D' : 'A';
  if (cta_group == 2) return 'B';
  return c.runs && c.layout() == tmem_datapath_layout('E', 64, c.shape[1]).canonical() ? 'E' : 'F';
}

// The tensor cores write C while they read A. Both take every lane, so their columns must differ.
void check_apart(const Tile& c, const Expr& c_start, const Tile& a, const Expr& a_start,
                 const Analyzer& known) {
  const auto columns = [](const Tile& tile) {
    return tile.layout().span(Axis::TCol) * tile.bits() / 32;
  };
  const auto gap = constant_value(cast(kInt32, a_start - c_start), known);
  if (!gap || *gap >= columns(c) || *gap <= -columns(a)) return;
  throw error("this writes {} while it reads {}, which overlaps it", c.name(), a.name())
      .with_fix("give them different columns of tensor memory");
}

struct Scales {
  BlockScales a;
  BlockScales b;
};

OrRefusal<std::optional<Scales>> scales_of(const TileSite& site, const Product& product,
                                           Builder& code) {
  if (!has_scales(site)) {
    if (product.a.tile.slot_bits() != 4) return std::optional<Scales>();
    return refuse(
        "packed fp4 needs SFA and SFB; without them, use mma_shared_layout(..., padded=True)");
  }
  if (!argument<Region>(site.op, "SFA") || !argument<Region>(site.op, "SFB")) {
    return refuse("needs both SFA and SFB, or neither");
  }
  if (product.a.tile.bits() > 8) {
    return refuse("scales only fp8 and fp4, but {} holds {}", product.a.tile.name(),
                  name_of(product.a.dtype()));
  }
  if (product.m() != 128) {
    return refuse("needs 128 rows in each CTA to use scales, but C has {}", product.m());
  }
  const auto a = BlockScales::of(site, "SFA", product.m(), product, code);
  if (!a) return a.refusal();
  const auto b = BlockScales::of(site, "SFB", product.n(), product, code);
  if (!b) return b.refusal();
  if (a->dtype() != b->dtype() || a->block() != b->block()) {
    return refuse("SFA has a {} for every {} values, but SFB a {} for every {}",
                  name_of(a->dtype()), a->block(), name_of(b->dtype()), b->block());
  }
  return std::optional(Scales{*a, *b});
}

std::string kind_of(int slot_bits, const std::optional<Scales>& scales) {
  if (!scales) return slot_bits == 16 ? "f16" : slot_bits == 32 ? "tf32" : "f8f6f4";
  return slot_bits == 8 ? "mxf8f6f4" : scales->a.block() == 32 ? "mxf4" : "mxf4nvf4";
}

constexpr int64_t kLanes = 128;

// A product with more rows than tensor memory has lanes.
Lowering by_blocks(const TileSite& site, const Product& product) {
  Builder code = site.builder();
  for (int64_t row = 0; row < product.m(); row += kLanes) {
    const TileOp block = with_arguments(
        site.op, {{"C", part_of(product.c, 0, integer(row), kLanes)},
                  {"A", part_of(product.a.tile, 1 - product.a.k_dimension, integer(row), kLanes)}});
    const Lowering lowered = gemm_with_tcgen05(site.with(block));
    if (!lowered) return lowered;
    code.emit_all(*lowered);
  }
  return code.close();
}

}  // namespace

Lowering gemm_with_tcgen05(const TileSite& site) {
  if (auto refusal = site.lacks(Feature::tcgen05)) return *refusal;
  const auto product = make_product(site, Feature::tcgen05);
  if (!product) return product.refusal();
  const auto& [c, a, b, cta_group, k_step, accumulates] = *product;
  const int64_t m = product->m();
  const int64_t n = product->n();
  if (c.space() != Space::tmem) {
    return refuse("accumulates in tensor memory, but {} is in {} memory", c.name(),
                  name_of(c.space()));
  }
  if (site.op.scope > Scope::warp) return refuse("is issued by one thread: call Tx.gemm_async");
  if (m > kLanes && m % kLanes == 0 && cta_group == 1 && !has_scales(site))
    return by_blocks(site, *product);
  const MmaShape sizes = site.target.mma_shape(Feature::tcgen05, cta_group, m);
  if (sizes.m != m) return refuse("needs 64 or 128 rows in each CTA, but C has {}", m);

  Builder code = site.builder();
  code.open();
  const auto shared_b =
      SharedMatrix::of(b, b.rows(), k_step, TensorCore::tcgen05, site.known, code);
  if (!shared_b) return shared_b.refusal();
  const int n_step = sizes.n_step * (shared_b->is_mn_major() && b.tile.bits() == 8 ? 2 : 1);
  if (n % n_step != 0 || n > sizes.max_n) {
    return refuse("needs N a multiple of {} up to {}, but C has {}", n_step, sizes.max_n, n);
  }
  const char path = datapath_of(c, cta_group);
  if (path == 'E' && n != 64 && n != 128 && n != 256) {
    return refuse("needs N of 64, 128 or 256 on datapath E, but C has {}", n);
  }
  const auto d = on_datapath(c, path, site.known);
  if (!d) return d.refusal();

  std::optional<SharedMatrix> shared_a;
  Expr tmem_a;
  if (a.tile.space() == Space::tmem) {
    if (a.k_dimension != 1) return refuse("{} in tensor memory must be M by K", a.tile.name());
    const auto found = operand_on_datapath(a.tile, path, site.known);
    if (!found) return found.refusal();
    check_apart(c, *d, a.tile, *found, site.known);
    tmem_a = code.let("a_taddr", *found);
  } else {
    const auto found = SharedMatrix::of(a, m, k_step, TensorCore::tcgen05, site.known, code);
    if (!found) return found.refusal();
    shared_a = *found;
  }

  const auto found_scales = scales_of(site, *product, code);
  if (!found_scales) return found_scales.refusal();
  const std::optional<Scales>& scales = *found_scales;

  const int bits = a.tile.slot_bits();
  const uint32_t shape =
      instruction_descriptor({.m = static_cast<int>(m) * cta_group,
                              .n = static_cast<int>(n),
                              .a = a.dtype(),
                              .b = b.dtype(),
                              .a_is_mn_major = shared_a && shared_a->is_mn_major(),
                              .b_is_mn_major = shared_b->is_mn_major(),
                              .is_packed_fp4 = bits == 4,
                              .scales = scales ? std::optional(scales->a.dtype()) : std::nullopt});
  const std::string instruction = fmt::format("ptx.tcgen05.mma{}{}{}", scales ? ".block_scale" : "",
                                              path == 'E' ? ".ws" : "", shared_a ? "" : ".tmem_a");
  const Expr* authors = argument<Expr>(site.op, "idesc");
  const Expr accumulator = code.let("d_taddr", *d);
  for (int64_t k = 0; k < product->k(); k += k_step) {
    CallArguments given{
        {accumulator, shared_a ? shared_a->descriptor(0, k) : tmem_a + k * bits / 32,
         shared_b->descriptor(0, k)},
        {{"accum", k == 0 ? accumulates : boolean(true)}, {"kind", kind_of(bits, scales)}}};
    if (path != 'E') given.named.emplace_back("cta_group", integer(cta_group));
    Expr idesc = authors != nullptr ? *authors : constant(kUInt32, shape);
    if (scales) {
      constexpr uint32_t kScaleBytes = 3U << kScaleByteOfAShift | 3U << kScaleByteOfBShift;
      idesc = (idesc & ~kScaleBytes) | scales->a.first_byte(k) << kScaleByteOfAShift |
              scales->b.first_byte(k) << kScaleByteOfBShift;
      given.named.emplace_back("sfa", scales->a.address(k));
      given.named.emplace_back("sfb", scales->b.address(k));
    }
    given.named.emplace_back("idesc", idesc);
    code.call(instruction, given);
  }
  Block issue = code.close();
  code.branch(site.op.scope == Scope::warp ? code.call("ptx.elect_sync") : boolean(true),
              std::move(issue));
  return code.close();
}

}  // namespace ww::compiler
