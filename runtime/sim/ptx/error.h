#pragma once

#include <stdexcept>
#include <string>

namespace ww::sim {

// PTX that is malformed, or that the simulator does not model.
class PtxError : public std::runtime_error {
 public:
  PtxError(int line, const std::string& cause) : std::runtime_error(cause), line_(line) {}
  [[nodiscard]] int line() const { return line_; }

 private:
  int line_;
};

}  // namespace ww::sim
