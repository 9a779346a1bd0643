// Runs a GEMM that was compiled with the program: on a GPU if there is one, else in the simulator.
// Neither Python nor LLVM is needed at run time.
#include <kernels/gemm.h>
#include <warpwright/runtime/sim/simulator.h>

#include <algorithm>
#include <bit>
#include <iostream>
#include <random>
#include <vector>

namespace {

using Matrix = ww::Tensor<ww::DType::bfloat16, 2>;
using Bfloat16s = std::vector<uint16_t>;

constexpr int kM = 200;
constexpr int kN = 136;
constexpr int kK = 64;

// Exact for the small integers here.
uint16_t narrow(float value) { return std::bit_cast<uint32_t>(value) >> 16; }
float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

Bfloat16s random_matrix(int rows, std::mt19937& random) {
  Bfloat16s values(rows * kK);
  for (uint16_t& value : values) value = narrow(static_cast<float>(random() % 5) - 2);
  return values;
}

// A service has its memory from cudaMalloc. This one borrows the runtime's view of the driver, so
// that it builds with no CUDA toolkit.
Matrix upload(const Bfloat16s& values, int rows, int columns) {
  const auto& cu = ww::cuda::driver();
  uint64_t address = 0;
  cu.check(cu.cuMemAlloc_v2(&address, 2 * values.size()), "allocate");
  cu.check(cu.cuMemcpyHtoD_v2(address, values.data(), 2 * values.size()), "upload");
  return {.data = reinterpret_cast<void*>(address), .device = 0, .shape = {rows, columns}};
}

void run_on_gpu(const Bfloat16s& a, const Bfloat16s& b, Bfloat16s& d) {
  const ww::cuda::ContextScope scope(ww::cuda::primary_context(0));
  const Matrix result = upload(d, kM, kN);

  kernels::gemm::launch(upload(a, kM, kK), upload(b, kN, kK), result);

  const auto& cu = ww::cuda::driver();
  cu.check(cu.cuMemcpyDtoH_v2(d.data(), reinterpret_cast<uint64_t>(result.data), 2 * d.size()),
           "download");
}

void simulate(const ww::Artifact& artifact, const Bfloat16s& a, const Bfloat16s& b, Bfloat16s& d) {
  const auto arguments = kernels::gemm::arguments({.data = a.data(), .shape = {kM, kK}},
                                                  {.data = b.data(), .shape = {kN, kK}},
                                                  {.data = d.data(), .shape = {kM, kN}});
  const ww::sim::Options options;
  const ww::Launch launch = ww::bind_on_cpu(artifact, arguments, options.sm_count);
  for (const auto& finding : ww::sim::Simulator(artifact).run(launch, options).findings) {
    throw std::runtime_error(finding.message);
  }
}

int count_wrong(const Bfloat16s& a, const Bfloat16s& b, const Bfloat16s& d) {
  int wrong = 0;
  for (int m = 0; m < kM; ++m) {
    for (int n = 0; n < kN; ++n) {
      float total = 0;
      for (int k = 0; k < kK; ++k) total += widen(a[m * kK + k]) * widen(b[n * kK + k]);
      if (widen(d[m * kN + n]) != std::max(total, 0.0F)) ++wrong;
    }
  }
  return wrong;
}

}  // namespace

int main() try {
  std::mt19937 random;
  const Bfloat16s a = random_matrix(kM, random);
  const Bfloat16s b = random_matrix(kN, random);
  int all_wrong = 0;
  const auto check = [&](const std::string& where, const auto& run) {
    Bfloat16s d(kM * kN, narrow(-1));
    run(d);
    const int wrong = count_wrong(a, b, d);
    std::cout << where << ": " << wrong << " of " << d.size() << " elements are wrong\n";
    all_wrong += wrong;
  };

  if (ww::cuda::device_count() > 0) {
    check(ww::cuda::describe_device(0).name, [&](Bfloat16s& d) { run_on_gpu(a, b, d); });
  } else {
    for (const ww::Artifact& each : kernels::gemm::kernel().artifacts()) {
      check("simulated " + each.target, [&](Bfloat16s& d) { simulate(each, a, b, d); });
    }
  }
  return all_wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
