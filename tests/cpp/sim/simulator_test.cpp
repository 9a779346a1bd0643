#include "runtime/sim/simulator.h"

#include <numeric>

#include "runtime/sim/check/clock.h"
#include "runtime/sim/machine/random.h"
#include "tests/cpp/catch.h"

namespace ww::sim {
namespace {

constexpr std::string_view kDouble = R"(.version 8.8
.target sm_90a
.visible .entry twice(.param .u64 x) {
  .reg .b32 %r<2>;
  .reg .b64 %d;
  ld.param.u64 %d, [x];
  mov.u32 %r0, %tid.x;
  mad.wide.u32 %d, %r0, 4, %d;
  ld.global.u32 %r1, [%d];
  add.u32 %r1, %r1, %r1;
  st.global.u32 [%d], %r1;
})";

Artifact artifact_of(std::string_view ptx) {
  return {.entry = "twice",
          .ptx = std::string(ptx),
          .parameters = {{"x", TensorParameter{.dtype = DType::int32, .written = true}}},
          .arguments = {PassedArgument{0}},
          .block = {40, 1, 1}};
}

Launch launch_on(std::vector<int>& x) {
  const auto address = std::bit_cast<uint64_t>(x.data());
  return {.arguments = {address}, .tensors = {{0, address, x.size() * sizeof(int)}}};
}

TEST_CASE("A C++ program can run a kernel, and is told of its faults") {
  const Simulator simulator(artifact_of(kDouble));
  std::vector<int> x(40);
  std::iota(x.begin(), x.end(), 0);
  const Result result = simulator.run(launch_on(x));
  CHECK(result.findings.empty());
  CHECK(result.counters.global_bytes_written == 160);
  CHECK(x[39] == 78);

  x.resize(39);
  const Finding finding = simulator.run(launch_on(x)).findings.at(0);
  CHECK(finding.rule == Rule::out_of_bounds);
  CHECK(finding.places.at(0).line.ptx_line == 9);
  CHECK(finding.places.at(0).warps == std::vector{1});
}

TEST_CASE("PTX that is cut off anywhere is refused") {
  for (size_t length = 0; length < kDouble.size(); ++length)
    CHECK_THROWS_AS(Simulator(artifact_of(kDouble.substr(0, length))), PtxError);
}

TEST_CASE("A Reach never forgets a lane that it has learned of") {
  Random random(0, 0);
  int forgotten = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Reach reach;
    PerLane<Time> exact{};
    for (int step = 0; step < 6; ++step) {
      const Lanes lanes = std::array{1U, 0xFFFFU, ~0xFFFFU, ~1U, 0xFF00U}[random.below(5)];
      const Time time = 1 + random.below(9);
      reach.extend(lanes, time);
      for (int lane : Each(lanes)) exact[lane] = std::max(exact[lane], time);
      for (int lane = 0; lane < kWarpSize; ++lane)
        forgotten += !has_lane(reach.lanes_at(exact[lane]), lane);
    }
  }
  CHECK(forgotten == 0);
}

}  // namespace
}  // namespace ww::sim
