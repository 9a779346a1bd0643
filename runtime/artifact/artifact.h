// A compiled kernel as plain data: all that the runtime knows of the compiler.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "runtime/artifact/dtype.h"
#include "runtime/artifact/formula.h"

namespace ww {

// An integer known only at the call. It takes its value from the first integer parameter, dimension
// or stride that is exactly this symbol, and must fit its dtype. Dimensions and strides are never
// negative.
struct Symbol {
  std::string name;
  DType dtype = DType::int32;
};

constexpr int kMaxTensorRank = 8;

struct TensorParameter {
  DType dtype = DType::float32;
  std::vector<Formula> shape;
  std::vector<Formula> strides;  // in elements
  int alignment = 16;            // of the first element, in bytes
  bool written = false;
  bool read_early = false;  // no earlier launch that may still be running writes it
};

struct ScalarParameter {
  DType dtype = DType::int32;
  int symbol = -1;  // the symbol that an integer or boolean sets
};

// What the caller passes.
struct Parameter {
  std::string name;
  std::variant<TensorParameter, ScalarParameter> kind;
};

// A condition on the call that the kernel relies on.
struct Requirement {
  Formula holds;
  std::string text;  // as the author wrote it, with their message
};

// Two tensor parameters that may not share a byte.
struct Disjoint {
  int first = 0;
  int second = 0;
  bool or_same = false;  // unless they are one tensor, element for element
};

// A tensor's address or a scalar's value.
struct PassedArgument {
  int parameter = 0;
};

// A size, or an integer that the host works out. A value that does not fit `dtype` is refused.
struct ComputedArgument {
  std::string name;
  DType dtype = DType::int32;
  Formula value;
};

// How to encode a tiled TMA tensor map, passed by value. Dimension 0 is the innermost.
struct TensorMapRecipe {
  int parameter = 0;
  DType dtype = DType::float16;
  Formula byte_offset = Formula::constant(0);  // from the tensor's first element
  std::vector<Formula> extents;
  std::vector<Formula> byte_strides;  // of dimensions 1 and up
  std::vector<int> box;
  int swizzle_bytes = 0;         // 0, 32, 64 or 128
  int l2_promotion_bytes = 128;  // 0, 64, 128 or 256
  bool padded = false;           // in shared memory, 16 fp4 take 16 bytes, and a float32 is a tf32
  // If the tensor is written, stores through this map stay within this many of its first columns.
  int64_t stored_columns = std::numeric_limits<int64_t>::max();
};

constexpr int kMaxArgumentBytes = 32'764;

// A struct, passed by value. What no field covers is zero.
struct StructArgument {
  struct Field {
    int offset = 0;
    std::variant<PassedArgument, ComputedArgument> value;
  };

  int bytes = 0;
  std::vector<Field> fields;
};

// What the PTX entry takes.
using EntryArgument =
    std::variant<PassedArgument, ComputedArgument, TensorMapRecipe, StructArgument>;

// Where a buffer's elements lie, so that a report can give the author's indices for an address.
struct Arrangement {
  struct Digit {
    int64_t extent = 1;
    int64_t stride = 1;  // in elements
  };

  std::vector<int64_t> shape;
  std::vector<Digit> digits;  // of the row-major index, slowest first
  // The place p that the digits give then becomes p ^ (p & swizzle_mask) >> swizzle_shift.
  int64_t swizzle_mask = 0;
  int swizzle_shift = 0;
};

// The author's names for what the PTX has only numbers for. They serve reports and nothing else.
struct SourceNames {
  struct Frame {
    std::string file;
    std::string function;
    int line = 0;
    int column = 0;  // from 1
  };

  // A range of the CTA's dynamic shared memory. Ranges may overlap, and a later one is the more
  // specific. A barrier array is a range with 8-byte elements.
  struct SharedRange {
    std::string name;
    int offset = 0;
    int bytes = 0;
    DType dtype = DType::uint8;
    Arrangement arrangement;  // if it has no digits, the range is one row of elements
  };

  // Columns of tensor memory, counted from the start of their allocation.
  struct TmemRange {
    std::string name;
    int column = 0;
    int columns = 0;
    DType dtype = DType::float32;
    std::vector<int64_t> shape;
  };

  struct Role {
    std::string name;
    int first_warp = 0;
    int warps = 0;
  };

  // A buffer or a view, and where it lies. Of the three memories, two have -1.
  struct Buffer {
    std::string name;
    int parameter = -1;
    int tensor_memory = -1;  // its range
    int shared = -1;         // its range or, if it moves at run time, that of its allocation
    int allocation = -1;     // the range of shared memory that it was made from
  };

  // The buffers that one site uses.
  struct Use {
    int site = 0;
    std::vector<int> buffers;
    bool is_complete = false;  // it has no business in shared memory outside their allocations
  };

  // Inline call chains, innermost frame first. In `.loc file line n`, a nonzero n is no column: it
  // stands for sites[n - 1], since one line of an inline function serves many callers.
  std::vector<std::vector<Frame>> sites;
  std::vector<SharedRange> shared;
  std::vector<Role> roles;
  std::vector<TmemRange> tensor_memory;
  std::vector<Buffer> buffers;
  std::vector<Use> uses;
};

struct Artifact {
  std::string entry;   // the kernel's name in the PTX
  std::string target;  // such as "sm_90a"
  std::string ptx;
  std::string cubin;  // empty unless assembled

  std::vector<Symbol> symbols;
  std::vector<Parameter> parameters;
  std::vector<Requirement> requirements;
  std::vector<EntryArgument> arguments;

  std::array<Formula, 3> grid{Formula::constant(1), Formula::constant(1), Formula::constant(1)};
  std::array<int, 3> cluster{1, 1, 1};
  std::array<int, 3> block{1, 1, 1};
  int shared_bytes = 0;  // dynamic

  SourceNames names;

  // It waits for the stream's previous kernel itself, and so may be launched before that has
  // finished.
  bool starts_early = false;

  std::vector<Disjoint> disjoint;

  bool cooperative = false;  // all its CTAs are resident at once, and may wait for each other
};

// The bytes that a field takes. Its parameter must exist.
int bytes_of(const Artifact& artifact, const StructArgument::Field& field);

// Throws std::invalid_argument unless every index, formula and tensor-map box makes sense and the
// call gives each symbol a value. Whatever binds or launches an Artifact relies on this.
void validate(const Artifact& artifact);

}  // namespace ww
