// Products on Blackwell's tensor cores: one tcgen05.mma for each step of K.
#include "compiler/analysis/simplify.h"
#include "compiler/ir/ops.h"
#include "compiler/layout/hardware.h"
#include "compiler/tile/gemm.h"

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

}  // namespace

Lowering gemm_with_tcgen05(const TileSite& site) {
  if (auto refusal = site.lacks(Feature::tcgen05)) return *refusal;
  const auto product = make_product(site);
  if (!product) return product.refusal();
  const auto& [c, a, b, cta_group, k_step, accumulates] = *product;
  const int64_t m = product->m();
  const int64_t n = product->n();
  if (c.space() != Space::tmem) {
    return refuse("accumulates in tensor memory, but {} is in {} memory", c.name(),
                  name_of(c.space()));
  }
  if (site.op.scope > Scope::warp) return refuse("is issued by one thread: call Tx.gemm_async");
  if (m != 64 && m != 128) return refuse("needs 64 or 128 rows in each CTA, but C has {}", m);

  Builder code = site.builder();
  code.open();
  const auto shared_b =
      SharedMatrix::of(b, b.rows(), k_step, TensorCore::tcgen05, site.known, code);
  if (!shared_b) return shared_b.refusal();
  const int n_step = 8 * cta_group * (shared_b->is_mn_major() && b.tile.bits() == 8 ? 2 : 1);
  if (n % n_step != 0 || n > 256) {
    return refuse("needs N a multiple of {} up to 256, but C has {}", n_step, n);
  }
  const char path = cta_group == 1 ? (m == 128 ? 'D' : 'F') : (m == 128 ? 'A' : 'B');
  const auto d = on_datapath(c, path, site.known);
  if (!d) return d.refusal();

  std::optional<SharedMatrix> shared_a;
  Expr tmem_a;
  if (a.tile.space() == Space::tmem) {
    if (m != 128 || a.k_dimension != 1) {
      return refuse("{} in tensor memory must be 128 rows by K", a.tile.name());
    }
    const auto found = on_datapath(a.tile, path, site.known);
    if (!found) return found.refusal();
    tmem_a = code.let("a_taddr", *found);
  } else {
    const auto found = SharedMatrix::of(a, m, k_step, TensorCore::tcgen05, site.known, code);
    if (!found) return found.refusal();
    shared_a = *found;
  }

  const uint32_t idesc =
      instruction_descriptor({.m = static_cast<int>(m) * cta_group,
                              .n = static_cast<int>(n),
                              .a = a.dtype(),
                              .b = b.dtype(),
                              .a_is_mn_major = shared_a && shared_a->is_mn_major(),
                              .b_is_mn_major = shared_b->is_mn_major()});
  const int bits = a.tile.bits();
  const std::string kind = bits == 16 ? "f16" : bits == 32 ? "tf32" : "f8f6f4";
  const Expr accumulator = code.let("d_taddr", *d);
  for (int64_t k = 0; k < product->k(); k += k_step) {
    code.call(shared_a ? "ptx.tcgen05.mma" : "ptx.tcgen05.mma.tmem_a",
              {{accumulator, shared_a ? shared_a->descriptor(0, k) : tmem_a + k * bits / 32,
                shared_b->descriptor(0, k), constant(kUInt32, idesc),
                k == 0 ? accumulates : boolean(true), kind, integer(cta_group)}});
  }
  Block issue = code.close();
  code.branch(site.op.scope == Scope::warp ? code.call("ptx.elect_sync") : boolean(true),
              std::move(issue));
  return code.close();
}

}  // namespace ww::compiler
