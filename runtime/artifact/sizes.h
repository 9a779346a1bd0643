// The values that one call gives an artifact's symbols, and where each of them came from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/artifact/bind.h"
#include "runtime/artifact/joint_requirements.h"

namespace ww {

// Its failures are ArgumentErrors. A symbol keeps the first value that it is offered.
class Sizes {
 public:
  struct Source {
    int parameter = -1;
    const char* part = nullptr;  // "shape" or "strides"; null for a scalar
    int dimension = 0;
  };

  Sizes(const Artifact& artifact, int sm_count);

  // Does nothing unless the formula is exactly one symbol.
  void offer(const Formula& formula, int64_t value, Source source);
  // Refuses an integer parameter that disagrees with the value that its symbol has.
  void offer(int symbol, Scalar integer, int parameter);

  int64_t value_of(const Formula& formula) const;
  bool meet(const JointRequirements& joint) const { return joint.hold(values_, sm_count_); }

  // For messages: "ceil_div(M, 128)", and ", where M = 300 from A.shape[0]" if it has symbols.
  std::string text_of(const Formula& formula) const;
  std::string where(const Formula& formula) const;

 private:
  std::string explain(int symbol) const;

  const Artifact& artifact_;
  int sm_count_;
  std::vector<Evaluated> values_;
  std::vector<Source> sources_;
};

}  // namespace ww
