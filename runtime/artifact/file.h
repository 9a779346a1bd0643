// Artifacts as bytes: what the cache stores and `warpwright compile` exports.
//
//   offset 0   "\x89WWK\r\n\x1a\n"
//          8   the format's version         each of these four is 64 bits, little-endian
//         16   the size of the whole file
//         24   XXH64 of all that follows
//         32   the size of the index
//         40   the index, in JSON: {"artifacts": [...]}, with an object for each struct
//       then   each artifact's PTX and cubin, which the index gives as [offset, size] from here
//
// Every later release must read what an earlier one wrote. So no field is ever renamed, and a new
// one has a default that means what files without it meant. A reader skips fields that it does not
// know; one that a launch cannot do without therefore raises kFileVersion.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/artifact/artifact.h"

namespace ww {

constexpr uint64_t kFileVersion = 1;

// The bytes are foreign, truncated, damaged or too new. The message says which.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The same artifacts always give the same bytes.
std::string write_artifacts(std::span<const Artifact> artifacts);

// At least one, and each has passed validate().
std::vector<Artifact> read_artifacts(std::string_view file);

}  // namespace ww
