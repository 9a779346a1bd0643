// Files whose header is right, but whose index another writer made.
#include "runtime/artifact/file.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "tests/cpp/catch.h"

namespace ww {
namespace {

std::string file_with(const std::string& fields) {
  const std::string index = R"({"artifacts": [{"ptx": [1, 2], "cubin": [0, 0])" + fields + "}]}";
  std::string file = "\x89WWK\r\n\x1a\n" + std::string(32, '\0') + index + "code";
  const auto set = [&](size_t offset, uint64_t word) { std::memcpy(&file[offset], &word, 8); };
  set(8, 1);
  set(16, file.size());
  set(32, index.size());
  set(24, XXH64(&file[32], file.size() - 32, 0));
  return file;
}

TEST_CASE("a field that a file lacks takes its default, and one that is unknown is skipped") {
  const Artifact artifact = read_artifacts(file_with(R"(, "entry": "k", "later": [{}])")).at(0);
  CHECK(artifact.entry == "k");
  CHECK(artifact.ptx == "od");
  CHECK(artifact.block == std::array{1, 1, 1});
}

TEST_CASE("an index that makes no sense is refused") {
  for (const std::string& fields : {
           std::string(","),
           std::string(R"(, "ptx": [3, 2])"),
           std::string(R"(, "ptx": [1, -1])"),
           std::string(R"(, "block": [1, 1])"),
           std::string(R"(, "block": [1, 1, 0])"),
           std::string(R"(, "shared_bytes": 1e99)"),
           std::string(R"(, "symbols": [{"dtype": "int7"}])"),
           std::string(R"(, "parameters": [{"kind": {"texture": {}}}])"),
           std::string(R"(, "arguments": [{"passed": {"parameter": 5}}])"),
           std::string(R"(, "requirements": [{"holds": [["add", 0]]}])"),
           R"(, "names": )" + std::string(100'000, '[') + std::string(100'000, ']'),
       }) {
    CAPTURE(fields.substr(0, 60));
    CHECK_THROWS_AS(read_artifacts(file_with(fields)), FormatError);
  }
}

}  // namespace
}  // namespace ww
