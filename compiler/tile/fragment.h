// A tile in registers, seen from the hardware's side: which element is in this thread's register r?
//
// A layout sends coordinates to a thread and a register. Its inverse is a sum of two parts, since
// each digit of a coordinate goes to one or the other:
//
//   element = fragment.coordinates(thread) + slot.coordinates
#pragma once

#include "compiler/tile/tile.h"

namespace ww::compiler {

// Far more than a thread's registers, and still quick to write out one by one.
constexpr int64_t kMostHeldElements = 4096;

// How many threads one step along `axis` passes.
int threads_per_step(Axis axis);

// One digit of a thread's index: thread // stride % extent.
struct ThreadDigit {
  int64_t stride = 1;
  int64_t extent = 1;

  Expr of(const Expr& thread) const;
};

class Fragment {
 public:
  struct Slot {
    int64_t index = 0;  // of the register, counted in elements from the tile's first
    Shape coordinates;
  };

  static OrRefusal<Fragment> of(const Tile& tile, const Analyzer& known);
  // For a layout that the hardware fixes.
  static Fragment of(const Layout& layout, const Shape& shape);

  // How many threads share the tile; 1 if each has its own.
  int threads() const { return threads_; }
  // A thread's elements, by ascending register.
  const std::vector<Slot>& slots() const { return slots_; }
  std::optional<int64_t> register_at(const Shape& coordinates) const;

  Shape coordinates(int thread) const;
  Exprs coordinates(const Expr& thread) const;
  // Of the element in the thread's register `index`.
  Exprs coordinates(const Expr& thread, const Expr& index) const;
  // The digits by which threads step along `dimension`.
  std::vector<ThreadDigit> threads_along(int dimension) const;
  // True in one of each set of threads that hold the same elements.
  Expr is_first_replica(const Expr& thread) const;

  // The dimension along which consecutive registers run, and for how many, if they do.
  struct Run {
    int dimension = 0;
    int64_t length = 1;
  };
  Run run() const;

 private:
  struct Digit {
    int dimension = 0;  // -1 for a replica
    int64_t weight = 1;
    int64_t extent = 1;
    int64_t stride = 1;
  };

  Fragment(const std::vector<Iters>& runs, const Iters& replica);

  size_t rank_ = 0;
  std::vector<Digit> thread_digits_;  // by ascending stride, as are the next
  std::vector<Digit> register_digits_;
  std::vector<Slot> slots_;
  int threads_ = 1;  // 0 if the digits skip or repeat a thread
};

// Reads and writes a tile's registers by their index.
class Registers {
 public:
  Registers(const Tile& tile, Builder& code);

  Expr read(int64_t index, std::optional<Type> type = {}) const;
  void write(int64_t index, const Expr& value) const;
  Region span(int64_t index, int64_t count) const;

 private:
  Builder& code_;
  Buffer array_;
  Expr first_;
};

// The fragment of a tile that exactly the site's threads share.
OrRefusal<Fragment> shared_by_scope(const Tile& tile, const TileSite& site);

// Names a thread's coordinates once, for all its accesses.
Exprs named(Builder& code, Exprs coordinates);
Exprs operator+(Exprs coordinates, const Shape& offset);

}  // namespace ww::compiler
