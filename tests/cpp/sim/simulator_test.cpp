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

// How far each lane of each strand is known, in each domain.
using Exact = std::array<std::array<PerLane<Time>, kDomains>, 2>;

void learn_at_random(Horizon& horizon, Exact& exact, Random& random) {
  for (int step = 0; step < 4; ++step) {
    const Lanes lanes = std::array{1U, 0xFFFFU, ~0xFFFFU, ~1U, kAllLanes}[random.below(5)];
    const Strand strand = random.below(exact.size());
    const Time time = 1 + random.below(5);
    const Aspects domains = 1 + random.below(aspects_of(Channel::seen));
    horizon.learn(strand, lanes, time, domains);
    for (int domain : Each(domains))
      for (int lane : Each(lanes))
        exact[strand][domain][lane] = std::max(exact[strand][domain][lane], time);
  }
}

TEST_CASE("joined and met horizons know each lane just as far as they should") {
  Random random(0, 0);
  int wrong = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Horizon a;
    Exact of_a{};
    learn_at_random(a, of_a, random);
    Horizon b = trial % 2 == 0 ? a : Horizon();
    Exact of_b = trial % 2 == 0 ? of_a : Exact{};
    learn_at_random(a, of_a, random);
    learn_at_random(b, of_b, random);
    Horizon joined = a;
    joined.join(b);
    a.meet(b);
    for (Strand strand = 0; strand < of_a.size(); ++strand) {
      for (int domain = 0; domain < kDomains; ++domain) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
          const auto ends_at = [&](const Horizon& horizon, Time time) {
            const auto knows = [&](Time when) {
              return has_lane(horizon.lanes_at(strand, when, static_cast<Domain>(domain)), lane);
            };
            return (time == 0 || knows(time)) && !knows(time + 1);
          };
          const auto [least, most] =
              std::minmax(of_a[strand][domain][lane], of_b[strand][domain][lane]);
          wrong += !ends_at(a, least) || !ends_at(joined, most);
        }
      }
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace ww::sim
