// Source locations, and the two ways in which a compile fails.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/artifact/dtype.h"

namespace ww::compiler {

// A place in the source, with the chain of inline calls that led to it.
struct Site {
  std::string file;
  std::string function;
  int line = 0;
  int column = 0;  // from 1
  std::shared_ptr<const Site> caller;
};
using Location = std::shared_ptr<const Site>;

// The kernel's author made a mistake:
//
//   throw error("{} has {} dimensions", name, rank).with_fix("index it with {} values", rank);
class CompileError : public std::exception {
 public:
  explicit CompileError(std::string cause) : cause(std::move(cause)) {}
  const char* what() const noexcept override { return cause.c_str(); }

  template <class... Args>
  CompileError&& with_fix(fmt::format_string<Args...> text, Args&&... args) && {
    fix = fmt::format(text, std::forward<Args>(args)...);
    return std::move(*this);
  }
  CompileError&& at(Location place) && {
    location = std::move(place);
    return std::move(*this);
  }

  std::string cause;
  std::string fix;
  std::vector<std::string> notes;
  Location location;
};

template <class... Args>
CompileError error(fmt::format_string<Args...> text, Args&&... args) {
  return CompileError(fmt::format(text, std::forward<Args>(args)...));
}

// The compiler made a mistake.
template <class... Args>
std::logic_error internal_error(fmt::format_string<Args...> text, Args&&... args) {
  return std::logic_error("internal compiler error: " +
                          fmt::format(text, std::forward<Args>(args)...));
}

// Runs `work`, and gives `location` to any CompileError that has none.
template <class Work>
decltype(auto) located(const Location& location, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (CompileError& failure) {
    if (!failure.location) failure.location = location;
    throw;
  } catch (const std::invalid_argument& misuse) {  // of the layout algebra
    throw CompileError(misuse.what()).at(location);
  }
}

// Legal, but probably not what the author wants.
struct Warning {
  std::string cause;
  std::string fix;
  Location location;
};

// Lets one `std::visit` take a lambda for each alternative.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace ww::compiler
