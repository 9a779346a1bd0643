#include "runtime/artifact/joint_requirements.h"

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "tests/cpp/catch.h"
#include "tests/cpp/runtime/formulas.h"

namespace ww::test {
namespace {

TEST_CASE("requirements that share terms hold together just when each holds alone") {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  int held = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Formula> terms{Formula::symbol(0), Formula::symbol(1), number(0), number(3),
                               Formula{{{Op::sm_count}}}};
    const auto any = [&] { return terms[random() % terms.size()]; };
    for (int i = 0; i < 6; ++i) {
      const int operators = static_cast<int>(Op::select) - static_cast<int>(Op::sm_count);
      const auto op = static_cast<Op>(static_cast<int>(Op::add) + random() % operators);
      terms.push_back(op == Op::select ? of(op, {any(), any(), any()}) : of(op, {any(), any()}));
    }
    Artifact artifact{.symbols = {{"M"}, {"K"}}};
    artifact.requirements = {{any(), ""}, {terms.back(), ""}};
    const std::array<Evaluated, 2> sizes{{{trial % 5}, {trial % 70}}};
    const bool holds = std::ranges::all_of(artifact.requirements, [&](const Requirement& each) {
      const auto [value, fault] = evaluate(each.holds, sizes, 132);
      return fault == Evaluated::Fault::none && value != 0;
    });
    REQUIRE(JointRequirements(artifact).hold(sizes, 132) == holds);
    held += holds;
  }
  CHECK(held > 200);
  CHECK(held < 1800);
}

}  // namespace
}  // namespace ww::test
