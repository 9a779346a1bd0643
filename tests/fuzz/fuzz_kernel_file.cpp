// Reads a mutated kernel file, and binds a call to whatever the reader accepts.
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/artifact/bind.h"
#include "runtime/artifact/file.h"

namespace {

// Otherwise nearly every mutation would stop at the header.
void mend_size_and_checksum(std::string& file) {
  constexpr size_t kChecked = 32;
  if (file.size() < kChecked) return;
  const std::array<uint64_t, 2> words{file.size(),
                                      XXH64(file.data() + kChecked, file.size() - kChecked, 0)};
  std::memcpy(&file[kChecked - sizeof words], words.data(), sizeof words);
}

void call(const ww::Artifact& artifact) {
  constexpr int64_t kExtent = 64;
  std::vector<ww::Argument> arguments;
  for (const ww::Parameter& parameter : artifact.parameters) {
    const auto* tensor = std::get_if<ww::TensorParameter>(&parameter.kind);
    if (tensor == nullptr) {
      arguments.emplace_back(ww::Scalar(kExtent));
      continue;
    }
    ww::TensorArgument given{
        .address = 1024, .dtype = tensor->dtype, .rank = static_cast<int>(tensor->shape.size())};
    int64_t stride = 1;
    for (int d = given.rank - 1; d >= 0; --d, stride *= kExtent) {
      given.shape[d] = kExtent;
      given.strides[d] = stride;
    }
    arguments.emplace_back(given);
  }
  ww::bind(artifact, arguments, 132);
}

void read_and_call(const std::string& file) try {
  const std::vector<ww::Artifact> artifacts = ww::read_artifacts(file);
  const std::string written = ww::write_artifacts(artifacts);
  if (ww::write_artifacts(ww::read_artifacts(written)) != written) std::abort();
  for (const ww::Artifact& artifact : artifacts) call(artifact);
} catch (const ww::FormatError&) {    // NOLINT(bugprone-empty-catch): a refusal is right
} catch (const ww::ArgumentError&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string file(reinterpret_cast<const char*>(data), size);
  read_and_call(file);
  mend_size_and_checksum(file);
  read_and_call(file);
  return 0;
}
