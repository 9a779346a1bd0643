// Lets a loop's wgmmas run on while the statements after them do, into the next round if they can.
#pragma once

#include "compiler/values/tile_values.h"

namespace ww::compiler {

// What happens to a loop's body, by the positions of its statements.
struct Overlaps {
  // A product, started in this round or in the last.
  struct Flight {
    size_t position = 0;
    bool is_old = false;
  };
  struct Wait {
    size_t before = 0;  // the body's size stands for its end
    int64_t leaves = 0;
    std::vector<Flight> finishes;
  };

  std::vector<size_t> started;  // the products that are only started where they stand
  std::vector<Wait> waits;
  bool carries = false;  // whether any is still running when a round ends
};

// `staged` are the tiles that lie in a ring, whose stage is kept until its readers have finished.
Overlaps overlap_products(const Block& body, const Buffers& staged, bool may_carry);

}  // namespace ww::compiler
