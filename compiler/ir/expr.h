// Pure, typed, immutable expressions, and the buffers that they read.
//
// Integers wrap at their width. `floor_div` and `floor_mod` are Python's, and a shift by the width
// or more gives what an endless shift would. Floats follow IEEE 754, and are never contracted.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/diagnostic.h"
#include "compiler/ir/type.h"
#include "compiler/layout/layout.h"

namespace ww::compiler {

struct ExprNode;

// A shared handle to a node. Make one with the functions of compiler/ir/ops.h, which check types.
class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }

  Type type() const;
  template <class Kind>
  const Kind* as() const;
  // The value of an integer or boolean constant.
  std::optional<int64_t> constant() const;
  bool same_as(const Expr& other) const { return node_ == other.node_; }

 private:
  std::shared_ptr<const ExprNode> node_;
};
using Exprs = std::vector<Expr>;

// The threads that run something together.
enum class Scope : uint8_t { thread, warp, warpgroup, cta, cluster };
std::string_view name_of(Scope scope);

// A shape and a layout over some storage. The node's identity is the buffer's.
struct BufferNode {
  std::string name;
  Type element;
  Space space = Space::global;
  Exprs shape;
  // Elements are placed by `layout` if there is one, and otherwise by `strides`, in elements. Only
  // strides can be run-time values.
  std::optional<Layout> layout;
  Exprs strides;
  int alignment = 1;  // in bytes, of an allocation or a parameter
  bool is_scalar = false;
  std::optional<Scope> holders;  // of a tile value or a temporary: see compiler/values

  int rank() const { return static_cast<int>(shape.size()); }
  std::optional<Shape> static_shape() const;
  // The elements that one thread's or CTA's storage spans, if that is a constant.
  std::optional<int64_t> storage_elements() const;
};
using Buffer = std::shared_ptr<const BufferNode>;

struct IntConstant {
  int64_t value = 0;  // extended from its width as its sign says
};

struct FloatConstant {
  double value = 0;
};

// Bound by a parameter, a Let, a loop or an instruction. The node's identity is the variable's.
struct Variable {
  std::string name;
};

// What the launch gives each thread.
enum class Special : uint8_t {
  thread_x,
  thread_y,
  thread_z,
  cta_x,
  cta_y,
  cta_z,
  cta_in_cluster_x,
  cta_in_cluster_y,
  cta_in_cluster_z,
  cluster_x,
  cluster_y,
  cluster_z,
  thread_rank,  // the linear index within the CTA
  warp_rank,    // thread_rank // 32, in a form that ptxas knows to be the same across a warp
  cluster_rank,
  sm_count,
  shared_base,  // a pointer to the dynamic shared memory
};

constexpr Special along(Special x, int dimension) {
  return static_cast<Special>(static_cast<int>(x) + dimension);
}

enum class Op : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_div,
  floor_mod,
  trunc_div,
  trunc_mod,
  ceil_div,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  equal,
  not_equal,
  less,
  less_equal,
  logical_and,  // these three evaluate only the operands that they need
  logical_or,
  select,
  logical_not,
  bit_not,
  negate,
  abs,
  sqrt,
  exp,
  exp2,
  log,
  log2,
  floor,
  ceil,
  round,
  fma,
  cast,
  reinterpret,
  vector,   // from its lanes
  extract,  // vector, constant lane
  within,   // an index into a slice, the slice's extent; it is the index, until note_indices
  offset,   // pointer, bytes
};

constexpr bool is_division(Op op) { return op >= Op::floor_div && op <= Op::ceil_div; }
constexpr bool is_shift(Op op) { return op == Op::shift_left || op == Op::shift_right; }
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }
constexpr bool is_lazy(Op op) { return op >= Op::logical_and && op <= Op::select; }

struct Apply {
  Op op = Op::add;
  Exprs operands;
};

// Reads as many bytes as its type has, from the element at `indices` on.
struct Load {
  Buffer buffer;
  Exprs indices;
  Location location;
};

// The address of an element or, without indices, of the buffer's storage.
struct Address {
  Buffer buffer;
  Exprs indices;
};

struct ExprNode {
  Type type;
  std::variant<IntConstant, FloatConstant, Variable, Special, Apply, Load, Address> kind;
  // Filled in by Expr's constructor.
  size_t hash = 0;
  int depth = 1;
  int size = 1;  // nodes, counting shared ones each time
  bool reads_memory = false;
};

inline Type Expr::type() const { return node_->type; }

template <class Kind>
const Kind* Expr::as() const {
  return std::get_if<Kind>(&node_->kind);
}

// The operands of an Apply, or the indices of a Load or an Address.
const Exprs& children(const Expr& expr);

// The Apply that `expr` is, if it applies `op`.
const Apply* match(const Expr& expr, Op op);

// Whether the two are written alike.
bool equal(const Expr& a, const Expr& b);

// A box within a buffer.
struct Region {
  struct Slice {
    Expr start;
    Expr extent;
  };
  Buffer buffer;
  std::vector<Slice> slices;
};

}  // namespace ww::compiler
