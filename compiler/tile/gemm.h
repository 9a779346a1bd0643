// What the rules for products share: the shapes of a product, and descriptors for its operands.
#pragma once

#include "compiler/target/descriptors.h"
#include "compiler/tile/tile.h"

namespace ww::compiler {

struct Matrix {
  Tile tile;  // in_slots
  int k_dimension = 1;

  int64_t rows() const { return tile.shape[1 - k_dimension]; }  // along M or N
  int64_t depth() const { return tile.shape[k_dimension]; }
  DType dtype() const { return tile.buffer->element.dtype; }
};

struct Product {
  Tile c;
  Matrix a;
  Matrix b;
  int cta_group = 1;
  int64_t k_step = 0;  // what one instruction takes
  Expr accumulates;

  int64_t m() const { return c.shape[0]; }
  int64_t n() const { return c.shape[1]; }
  int64_t k() const { return a.depth(); }
  bool has_fp4() const { return a.tile.bits() == 4 || b.tile.bits() == 4; }
};

// Whether the product is given SFA or SFB.
inline bool has_scales(const TileSite& site) {
  return argument<Region>(site.op, "SFA") != nullptr || argument<Region>(site.op, "SFB") != nullptr;
}

// Both throw CompileError if the shapes make no product. The second also asks the unit about them.
Product product_shapes(const TileSite& site);
OrRefusal<Product> make_product(const TileSite& site, Feature unit);

// A refusal if the tensor cores would take a Tx.gemm's float32 operands as tf32, unasked.
std::optional<Refusal> would_round(const TileSite& site);

// As PTX names an operand's type; float32 is tf32.
std::string_view ptx_type_of(DType dtype);

// Each starts a Tx.gemm. The first closes a group of wgmmas. The second is for one warp, and has
// `barrier` arrived at when it is done.
void start_wgmmas(const TileOp& gemm, Builder& code);
void start_tcgen05(const TileOp& gemm, const Expr& barrier, Builder& code);

// An operand in shared memory, cut into the blocks that single instructions read.
class SharedMatrix {
 public:
  // Finds the majorness and strides from the layout, and checks every block against them.
  static OrRefusal<SharedMatrix> of(const Matrix& matrix, int64_t block_rows, int64_t k_step,
                                    TensorCore core, const Analyzer& known, Builder& code);

  bool is_mn_major() const { return strides_.is_mn_major; }
  // For the block that starts at this row and k.
  Expr descriptor(int64_t row, int64_t k) const;

 private:
  Matrix matrix_;
  MatrixStrides strides_;
  Expr low_word_;  // of the first block's descriptor
  Expr high_word_;
  Expr whole_;  // the two together, where the target adds to them as one
};

}  // namespace ww::compiler
