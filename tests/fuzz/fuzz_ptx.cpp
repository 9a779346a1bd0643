// Any text is either refused with a line that it has, or runs to an end or a finding.
#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "runtime/sim/machine/random.h"
#include "runtime/sim/ptx/syntax.h"
#include "runtime/sim/simulator.h"

namespace {

constexpr uint32_t kRows = 128;
constexpr uint32_t kRowBytes = 512;

// Gives every parameter the one tensor, as an address or as a tensor map.
void read_and_run(std::string_view text) {
  const ww::sim::ptx::Module module = ww::sim::ptx::read(text);
  if (module.kernels.empty()) return;
  const ww::sim::ptx::Kernel& kernel = module.kernels.front();

  std::vector<uint32_t> memory(kRows * kRowBytes / 4);
  const auto address = std::bit_cast<uint64_t>(memory.data());
  ww::Artifact artifact{
      .entry = std::string(kernel.name),
      .ptx = std::string(text),
      .parameters = {{"x", ww::TensorParameter{.written = true}}},
      .cluster = {2, 1, 1},
      .block = {static_cast<int>(kernel.required_threads.value_or(ww::sim::ptx::Extent{32})[0]), 1,
                1},
      .shared_bytes = 65'536};
  ww::Launch launch{.grid = {2, 1, 1}, .tensors = {{0, address, kRows * kRowBytes}}};
  for (const ww::sim::ptx::Variable& parameter : kernel.parameters) {
    artifact.arguments.emplace_back(ww::PassedArgument{0});
    if (parameter.bytes == 128)
      launch.arguments.emplace_back(ww::TensorMap{
          address, ww::DType::float16, 2, {kRowBytes / 2, kRows}, {2, kRowBytes}, {64, 16}, 128});
    else
      launch.arguments.emplace_back(address);
  }
  const ww::sim::Result result = ww::sim::Simulator(artifact).run(
      launch, {.stop_at_error = false, .threads = 1, .instruction_budget = 3'000, .trace = true});
  for (const ww::sim::Finding& finding : result.findings)
    if (finding.places.empty() || finding.message.empty()) std::abort();
}

// A register, a number, an opcode or a modifier, as its start and length.
std::pair<size_t, size_t> some_word(std::string_view text, ww::sim::Random& random) {
  constexpr std::string_view kGaps = " \t\n.,;[]{}()@!+";
  const size_t start = text.find_last_of(kGaps, random.below(text.size())) + 1;
  return {start, std::min(text.find_first_of(kGaps, start), text.size()) - start};
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// Mutations of bytes seldom get past the reader, so most of these exchange whole words.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  constexpr std::array kAwkward{"0",
                                "1",
                                "-1",
                                "3",
                                "33",
                                "256",
                                "65536",
                                "0x7FFFFFFF",
                                "0x80000000",
                                "_",
                                "b8",
                                "s16",
                                "u64",
                                "b128",
                                "pred",
                                "f16x2",
                                "f32x2",
                                "f64",
                                "tf32",
                                "ue8m0x2",
                                "global",
                                "shared",
                                "local",
                                "shared::cluster",
                                "cta_group::2",
                                "v4"};
  ww::sim::Random random(seed, 0);
  if (size == 0 || random.one_in(4)) return LLVMFuzzerMutate(data, size, capacity);
  std::string text(data, data + size);
  const auto [from, length] = some_word(text, random);
  const std::string word =
      random.one_in(2) ? kAwkward[random.below(kAwkward.size())] : text.substr(from, length);
  const auto [to, replaced] = some_word(text, random);
  return text.replace(to, replaced, word).copy(reinterpret_cast<char*>(data), capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  try {
    read_and_run(text);
  } catch (const ww::sim::PtxError& error) {
    if (error.line() < 1 || error.line() > 1 + std::ranges::count(text, '\n')) std::abort();
  } catch (const std::invalid_argument&) {
    return 0;  // the launch does not suit this kernel
  }
  return 0;
}
