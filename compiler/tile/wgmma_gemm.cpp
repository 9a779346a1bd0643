// Products on Hopper's tensor cores: one wgmma for each 64 rows and each step of K.
#include "compiler/ir/ops.h"
#include "compiler/layout/hardware.h"
#include "compiler/tile/fragment.h"
#include "compiler/tile/gemm.h"
#include "compiler/tile/warpgroups.h"

namespace ww::compiler {
namespace {

// A register operand, cut into the blocks that single instructions take.
class RegisterMatrix {
 public:
  RegisterMatrix(const Tile& tile, Fragment fragment, Fragment block, Builder& code)
      : registers_(tile, code), fragment_(std::move(fragment)), block_(std::move(block)) {
    for (int thread = 0; thread < kWarpgroupThreads; ++thread) {
      threads_agree_ &= fragment_.coordinates(thread) == block_.coordinates(thread);
    }
  }

  // The registers of the block at this row and column, if they are in the instruction's order.
  std::optional<Region> at(int64_t row, int64_t column) const {
    const auto first = fragment_.register_at({row, column});
    if (!first || !threads_agree_) return std::nullopt;
    for (const auto& [index, at] : block_.slots()) {
      if (fragment_.register_at({row + at[0], column + at[1]}) != *first + index) {
        return std::nullopt;
      }
    }
    return registers_.span(*first, static_cast<int64_t>(block_.slots().size()));
  }

 private:
  Registers registers_;
  Fragment fragment_;
  Fragment block_;
  bool threads_agree_ = true;
};

OrRefusal<RegisterMatrix> in_registers(const TileSite& site, const Tile& tile, const Layout& block,
                                       const Shape& shape, Builder& code) {
  const auto fragment = shared_by_scope(tile, site);
  if (!fragment) return fragment.refusal();
  return RegisterMatrix(tile, *fragment, Fragment::of(block, shape), code);
}

// A CTA's product, of which each warpgroup makes the blocks that it holds.
Lowering by_warpgroups(const TileSite& site, const Product& product, int64_t rows) {
  Builder code = site.builder();
  const auto results = WarpgroupPart::of(site, product.c, rows, code);
  if (!results) return results.refusal();
  const bool has_registers = product.a.tile.space() == Space::local;
  const auto lefts = has_registers ? WarpgroupPart::of(site, product.a.tile, rows, code) : results;
  if (!lefts) return lefts.refusal();
  if (!lefts->has_rows_of(*results)) {
    return refuse("each warpgroup must hold the same rows of {} as of {}", product.a.tile.name(),
                  product.c.name());
  }
  const Region right = part_of(product.b.tile, 1 - product.b.k_dimension, results->first_column(),
                               results->columns());
  for (size_t block = 0; block < results->blocks(); ++block) {
    const Region left = has_registers ? lefts->registers(block)
                                      : part_of(product.a.tile, 1 - product.a.k_dimension,
                                                results->first_row(block), rows);
    const TileOp own =
        with_arguments({site.op.operation, Scope::warpgroup, site.op.arguments},
                       {{"C", results->registers(block)}, {"A", left}, {"B", right}});
    const Lowering lowered = gemm_with_wgmma(site.with(own));
    if (!lowered) return lowered;
    code.emit_all(*lowered);
  }
  return code.close();
}

}  // namespace

Lowering gemm_with_wgmma(const TileSite& site) {
  if (auto refusal = site.lacks(Feature::wgmma)) return *refusal;
  if (argument<Expr>(site.op, "idesc")) return refuse("has no instruction descriptor");
  const auto product = make_product(site, Feature::wgmma);
  if (!product) return product.refusal();
  if (has_scales(site)) return refuse("takes no SFA or SFB: scale the accumulator in registers");
  if (product->has_fp4()) return refuse("cannot multiply fp4");
  const auto& [c, a, b, cta_group, k_step, accumulates] = *product;
  const int64_t n = product->n();
  if (site.threads() % kWarpgroupThreads != 0)
    return refuse("takes a warpgroup: call Tx.wg.gemm_async");
  if (c.space() != Space::local) {
    return refuse("accumulates in registers, but {} is in {} memory", c.name(), name_of(c.space()));
  }
  if (cta_group != 1) return refuse("cannot pair CTAs");
  const MmaShape sizes = site.target.mma_shape(Feature::wgmma);
  const int64_t rows = sizes.m;
  if (site.threads() > kWarpgroupThreads) return by_warpgroups(site, *product, rows);
  if (product->m() % rows != 0 || n % sizes.n_step != 0 || n > sizes.max_n) {
    return refuse("needs M a multiple of {}, and N a multiple of {} up to {}, but C is {}", rows,
                  sizes.n_step, sizes.max_n, c.shape_text());
  }

  Builder code = site.builder();
  const auto d = in_registers(site, c, wgmma_accumulator_layout(rows, n), {rows, n}, code);
  if (!d) return d.refusal();
  const auto shared_b = SharedMatrix::of(b, n, k_step, TensorCore::wgmma, site.known, code);
  if (!shared_b) return shared_b.refusal();
  std::optional<SharedMatrix> shared_a;
  std::optional<RegisterMatrix> register_a;
  if (a.tile.space() == Space::local) {
    if (a.k_dimension != 1) return refuse("cannot transpose {} in registers", a.tile.name());
    const auto found = in_registers(site, a.tile, wgmma_a_layout(a.tile.bits(), rows, k_step),
                                    {rows, k_step}, code);
    if (!found) return found.refusal();
    register_a.emplace(*found);
  } else {
    const auto found = SharedMatrix::of(a, rows, k_step, TensorCore::wgmma, site.known, code);
    if (!found) return found.refusal();
    shared_a = *found;
  }

  const std::string types = fmt::format("{}.{}", ptx_type_of(a.dtype()), ptx_type_of(b.dtype()));
  for (int64_t k = 0; k < product->k(); k += k_step) {
    for (int64_t row = 0; row < product->m(); row += rows) {
      const auto block = d->at(row, 0);
      if (!block) return refuse("{} does not have wgmma_accumulator_layout", c.name());
      Argument left;
      if (shared_a) {
        left = shared_a->descriptor(row, k);
      } else if (const auto registers = register_a->at(row, k)) {
        left = *registers;
      } else {
        return refuse("{} does not have wgmma_a_layout", a.tile.name());
      }
      CallArguments given{{*block, left, shared_b->descriptor(0, k),
                           k == 0 ? accumulates : boolean(true), integer(n), types}};
      if (a.tile.bits() == 16) {
        if (shared_a) given.named.emplace_back("trans_a", boolean(shared_a->is_mn_major()));
        given.named.emplace_back("trans_b", boolean(shared_b->is_mn_major()));
      }
      code.call("ptx.wgmma.mma_async", given);
    }
  }
  return code.close();
}

}  // namespace ww::compiler
