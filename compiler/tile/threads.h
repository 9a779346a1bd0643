// How the threads of a scope divide a tile in memory, wait for each other, and pass values.
#pragma once

#include <functional>

#include "compiler/tile/tile.h"

namespace ww::compiler {

// A CTA's threads are divided into groups, one for each instance of a scope. These give a group's
// size, the calling thread and its warp within it, and which group it is.
int threads_in(Scope scope, const Kernel& kernel);
Expr thread_in(Scope scope, const Kernel& kernel);
Expr warp_in(Scope scope, const Kernel& kernel);
Expr group_in(Scope scope, const Kernel& kernel);

// Has a group's threads wait for each other, by the instruction `barrier_of(scope)`.
void synchronise(Scope scope, Builder& code);
std::string_view barrier_of(Scope scope);

// A tile, cut into runs of `width` elements along `dimension`.
struct Runs {
  Shape shape;
  int dimension = 0;
  int width = 1;

  int64_t count() const { return product(shape) / width; }
  // The coordinates of a run's first element. Consecutive runs follow each other along `dimension`.
  Exprs start(const Expr& index) const;
};

// The runs that are widest by `width_along`. Among equals, those that coalesce win.
Runs widest_runs(const Shape& shape, const std::function<int(int)>& width_along,
                 const std::function<bool(int)>& coalesces_along);

// Calls `body` with the start of each run, dealing them out to the site's threads so that
// neighbours take neighbouring ones. Only a few rounds are expanded, unless `unroll` asks.
void deal_out(const TileSite& site, Builder& code, const Runs& runs,
              const std::function<void(const Exprs&)>& body, Unroll unroll = Unroll::unspecified);

// Deals out the site's result, which is in memory: `compute` gives values for a run, and `store`
// writes them. Where the result may overlap a source, all is computed before anything is stored.
void deal_out(const TileSite& site, Builder& code, const Runs& runs,
              const std::function<Exprs(const Exprs&)>& compute,
              const std::function<void(const Exprs&, const Exprs&)>& store);

// Whether the site's result may share bytes with one of its sources, other than by being the same
// region if `may_be_same`.
bool overlaps_a_source(const TileSite& site, bool may_be_same);

// The shared memory through which a kernel's tile operations pass values between threads. All the
// operations of one scope use the same, so it is as large as the largest needs.
class Scratch {
 public:
  // The site's threads `write` to a buffer of `shape`, wait for each other, and `read` it.
  void exchange(const TileSite& site, Builder& code, Type element, const Shape& shape,
                const std::function<void(const Buffer&)>& write,
                const std::function<void(const Buffer&)>& read);

  // For what an operation needs done once, when the kernel starts.
  Builder& setup(const TileSite& site);

  // What must come first in the kernel, once it has had all its exchanges.
  Block declarations(const Location& location);

 private:
  // A small exchange takes the half of its area that the one before did not, so that it needs no
  // second barrier to keep the next from overwriting what is still being read.
  struct Area {
    int threads = 0;
    bool alternates = false;
    Expr start;  // of the calling thread's group's part
    Expr size;   // of a half, if it alternates
    Buffer turn;
    int64_t bytes = 0;
    Facts groups;
  };

  Area& area_for(const TileSite& site, int64_t bytes);

  std::vector<Area> areas_;
  Builder setup_;
};

}  // namespace ww::compiler
