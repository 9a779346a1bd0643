// Statements and kernels.
//
// A statement that binds a variable or a buffer binds it for the rest of its block. Binding it
// again hides the earlier binding, so copies of one block can follow each other without renaming.
#pragma once

#include <array>

#include "compiler/ir/expr.h"

namespace ww::compiler {

struct Instruction;
struct TileOperation;
struct StmtNode;

class Stmt {
 public:
  template <class Kind>
  Stmt(Kind kind, Location location);

  const StmtNode* operator->() const { return node_.get(); }
  template <class Kind>
  const Kind* as() const;

 private:
  std::shared_ptr<const StmtNode> node_;
};
using Block = std::vector<Stmt>;

// What an instruction or a tile operation is given for one operand; nothing, if it is left out.
using Argument = std::variant<std::monostate, Expr, Exprs, Region, std::string>;
using Arguments = std::vector<Argument>;

struct Let {
  Expr variable;
  Expr value;
};

// Fresh, uninitialised storage in local or shared memory.
struct Allocate {
  Buffer buffer;
};

// A buffer over storage that exists already. In tensor memory, the address is a uint32, and is
// evaluated at each use: a pool hands out its buffers before the hardware has allocated them.
struct View {
  Buffer buffer;
  Expr address;
};

struct Store {
  Buffer buffer;
  Exprs indices;
  Expr value;
};

// One row of the instruction table, with an argument for each of its operands.
struct Call {
  const Instruction* instruction = nullptr;
  Arguments arguments;
  Expr result;  // a variable, if the instruction has a result
};

struct TileOp {
  const TileOperation* operation = nullptr;
  Scope scope = Scope::thread;
  Arguments arguments;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

enum class Unroll : uint8_t {
  unspecified,
  never,
  hinted,      // expanded where its bounds are constants and nothing leaves it early
  expanded,    // by the compiler, so that the index is a constant in each copy
  vectorized,  // expanded, with runs of neighbouring elements loaded before it and stored after it
};

// As Python's `for variable in range(begin, end, step)`, with the bounds evaluated once. A step
// of zero traps.
struct For {
  Expr variable;
  Expr begin;
  Expr end;
  Expr step;
  Unroll unroll = Unroll::unspecified;
  Block body;
  std::optional<Scope> sharers;  // who share out its rounds, if it is over a tile value's elements
  int stages = 0;                // of a pipelined loop
};

struct While {
  Expr condition;
  Block body;
};

enum class Jump : uint8_t { break_loop, continue_loop, exit_thread };

// On the host it refuses the call; on the device it traps.
struct Assert {
  Expr condition;
  std::string message;
};

// The work of `warps` warps, from `first_warp` on.
struct Role {
  std::string name;
  int first_warp = 0;
  int warps = 0;
  int registers = 0;  // for each thread; 0 keeps what the launch gave
  Block body;
};

struct StmtNode {
  std::variant<Let, Allocate, View, Store, Call, TileOp, If, For, While, Jump, Assert, Role> kind;
  Location location;
};

template <class Kind>
Stmt::Stmt(Kind kind, Location location)
    : node_(std::make_shared<const StmtNode>(StmtNode{std::move(kind), std::move(location)})) {}

template <class Kind>
const Kind* Stmt::as() const {
  return std::get_if<Kind>(&node_->kind);
}

// A TMA descriptor that the host encodes for each launch. Dimension 0 is the innermost.
struct TensorMapDecl {
  Expr variable;
  Buffer tensor;  // a parameter
  DType dtype = DType::float16;
  Expr byte_offset;
  Exprs extents;
  Exprs byte_strides;  // of dimensions 1 and up
  std::vector<int> box;
  int swizzle_bytes = 0;
  int l2_promotion_bytes = 128;
  bool padded = false;  // in shared memory, 16 fp4 take 16 bytes, and a float32 is a tf32
};

// Two tensor parameters that a call may not pass over the same bytes.
struct DisjointTensors {
  Buffer first;
  Buffer second;
  bool or_same = false;  // they may be one tensor, element for element
};

struct RoleWarps {
  std::string name;
  int first = 0;
  int count = 0;
};

struct Kernel {
  std::string name;
  Location location;

  std::vector<std::variant<Buffer, Expr>> parameters;
  std::vector<Buffer> read_early;  // those that may be read before griddepcontrol.wait
  Exprs sizes;  // variables that take their values from the parameters' shapes and strides
  Block host;   // Lets and Asserts, run before the launch
  std::vector<TensorMapDecl> tensor_maps;
  std::vector<DisjointTensors> disjoint;
  Block body;

  std::array<Expr, 3> grid;
  std::array<int, 3> cluster{1, 1, 1};
  std::array<int, 3> block{1, 1, 1};
  int shared_bytes = 0;  // from Special::shared_base on
  int min_ctas_per_sm = 0;
  int max_registers = 0;

  std::vector<RoleWarps> roles;  // once they have been lowered
  std::vector<Warning> warnings;

  int threads() const { return block[0] * block[1] * block[2]; }
  int cluster_size() const { return cluster[0] * cluster[1] * cluster[2]; }
};

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupThreads = kWarpThreads * kWarpgroupWarps;
// What Special::shared_base is aligned to: the period of the widest swizzle.
constexpr int kSharedAlignment = 1024;

}  // namespace ww::compiler
