// What the two rules for reductions share: the shapes and types, and the way from each thread's
// part of a result to the whole of it.
//
// The lanes of a warp join their parts by butterfly shuffles, and warps join theirs through scratch
// memory. Both go in a fixed order, so every thread that holds a result holds the same bits.
#pragma once

#include "compiler/tile/fragment.h"

namespace ww::compiler {

struct Reduction {
  Tile dst;
  Tile src;  // with its unit dimensions, which the axes count
  std::vector<bool> is_reduced;
  Type working;

  bool keeps(int dimension) const { return !is_reduced[dimension] && src.shape[dimension] != 1; }

  // The coordinates in `dst` of the result that this element of `src` goes into.
  template <class Coordinates>
  Coordinates kept(const Coordinates& coordinates) const {
    Coordinates rest;
    for (int d = 0; d < src.rank(); ++d) {
      if (keeps(d)) rest.push_back(coordinates[d]);
    }
    return rest;
  }
};

// Throws CompileError if the tiles make no reduction.
OrRefusal<Reduction> make_reduction(const TileSite& site);

// What changes no result of `operation`, and so can stand for elements that are not there.
Expr identity_of(std::string_view operation, DType dtype);

// Another lane's `value`, of 32 or 64 bits, as shfl.sync gives it in this `mode`.
Expr shuffled(Builder& code, const char* mode, const Expr& value, const Expr& lane);

// The values of one thread, combined.
Expr combined_in_thread(const TileSite& site, Builder& code, const Exprs& values);

// What the result becomes, given the `total` and, if the site accumulates, what it was.
Expr finished(const TileSite& site, const Reduction& reduction, const Expr& total,
              const std::function<Expr()>& earlier);

// Of a loop over the results. A thread by itself may keep them in registers, which need constant
// indices.
Unroll unrolling_of(const TileSite& site, const Reduction& reduction);

// The threads that hold parts of one result, which differ only in some digits of their index.
class Team {
 public:
  Team(const TileSite& site, const std::vector<ThreadDigit>& digits);

  // Joins `value` with those of the team's other lanes in this warp.
  Expr shuffled(Builder& code, Expr value) const;

  // How many parts a result still has after that, and which of them the calling thread holds.
  int64_t parts() const;
  Expr part() const;
  // True in one of the lanes that hold each part.
  Expr is_speaker() const;

 private:
  const TileSite& site_;
  std::vector<int> distances_;
  std::vector<ThreadDigit> others_;
};

// Takes a thread's part of the result at some coordinates, if the condition says that it has one.
// Every thread must call it alike.
using Contribute = std::function<void(const Exprs& at, const Expr& value, const Expr& condition)>;

// Joins the parts that `produce` contributes, and puts each result wherever `dst` has it.
Lowering deliver(const TileSite& site, const Reduction& reduction, const Team& team, Builder& code,
                 const std::function<void(const Contribute&)>& produce);

}  // namespace ww::compiler
