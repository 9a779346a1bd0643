// Sizes that remember what is done with them, so that one plan of an op serves many shapes.
//
// An op plans with Sizes, which act as Python's ints do. Their arithmetic goes into a Trace, and so
// does the outcome of each comparison. Any other use, such as a hash or a conversion, pins a Size
// to its value. So wherever other inputs pass the trace's tests, planning would go the same way.
//
//   rows = 200;  tiles = (rows + 127) // 128;  if tiles < 4: ...
//
//   0: input 0   1: 127   2: add 0, 1   3: 128   4: floor_divide 2, 3   5: 4   6: is_less 4, 5
#pragma once

#include <pybind11/pybind11.h>

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace ww::python {

// It gives one value. `left` and `right` are earlier steps, or an input's place, or a constant.
struct Step {
  enum class Kind : uint8_t {
    input,
    constant,
    add,
    subtract,
    multiply,
    floor_divide,
    modulo,
    bit_and,
    bit_or,
    shift_left,
    shift_right,
    bit_length,
    is_less,
    is_not_less,
    is_equal,
    is_not_equal,
  };

  Kind kind;
  int left = 0;
  int64_t right = 0;

  auto operator<=>(const Step&) const = default;
};

// Sets `values` from step `first` on. Gives the first step that fails, or else the number of steps.
size_t replay(std::span<const Step> steps, size_t first, std::span<const int64_t> inputs,
              std::span<int64_t> values);

class Trace : public std::enable_shared_from_this<Trace> {
 public:
  explicit Trace(std::vector<int64_t> inputs) : inputs_(std::move(inputs)) {}

  // What stands for the next inputs, which their library gives as `numbers`.
  pybind11::tuple follow(const pybind11::sequence& numbers);

  // Its place, or nothing if it fails. A step is recorded only once.
  std::optional<int> record(Step step);

  int constant(int64_t value) { return *record({Step::Kind::constant, 0, value}); }
  int64_t pin(int step);
  bool is_pinned(int step) const { return pinned_[step]; }
  std::span<const int64_t> values() const { return values_; }

  // After this, only pinned Sizes may be used.
  const std::vector<Step>& finish();

 private:
  std::vector<int64_t> inputs_;
  int next_input_ = 0;
  std::map<int64_t, int> first_inputs_;  // the step of the first input that has each value
  std::vector<Step> steps_;
  std::map<Step, int> places_;
  std::vector<int64_t> values_;
  std::vector<bool> pinned_;
  bool is_finished_ = false;
};

struct Size {
  std::shared_ptr<Trace> trace;
  int step;
};

}  // namespace ww::python
