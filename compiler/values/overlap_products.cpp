#include "compiler/values/overlap_products.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"
#include "compiler/values/products.h"

namespace ww::compiler {
namespace {

using Flight = Overlaps::Flight;

class Scheduler {
 public:
  Scheduler(const Block& body, const Buffers& staged, bool may_carry)
      : body_(body), staged_(staged), may_carry_(may_carry) {
    walk(body, [&](const Stmt& stmt) {
      if (stmt.as<Allocate>()) own_.insert(bound_buffer(stmt));
      const auto* place = stmt.as<View>() ? stmt.as<View>()->address.as<Address>() : nullptr;
      if (place != nullptr) roots_[bound_buffer(stmt)] = root_of(place->buffer);
    });
  }

  // The second round starts with what the first leaves running, and leaves the same.
  Overlaps run() {
    round();
    for (Flight& flight : running_) flight.is_old = true;
    result_ = {};
    round();
    result_.carries = !running_.empty();
    return result_;
  }

 private:
  Buffer root_of(const Buffer& buffer) const {
    return roots_.contains(buffer) ? roots_.at(buffer) : buffer;
  }
  const Buffer& operand(size_t position, std::string_view name) const {
    return region_of(*body_[position].as<TileOp>(), name).buffer;
  }

  bool is_wgmma(size_t position) const {
    const TileOp* op = tile_op_in(body_[position], Family::gemm);
    const auto* dispatch = op != nullptr ? argument<std::string>(*op, "dispatch") : nullptr;
    return dispatch != nullptr && *dispatch == name_of(Unit::wgmma) &&
           is_tile_value(operand(position, "C"));
  }

  // Whether its operands in shared memory stay as they are for as long as it likes.
  bool has_lasting_operands(size_t position) const {
    return std::ranges::all_of(std::array{"A", "B"}, [&](const char* name) {
      const Buffer& buffer = operand(position, name);
      return is_tile_value(buffer) || staged_.contains(buffer) ||
             (is_temporary(buffer) && !own_.contains(buffer));
    });
  }

  // LLVM may move the arithmetic that makes A above a wait, unless it needs that wait's result.
  bool can_be_carried(size_t position) const {
    return may_carry_ && !own_.contains(operand(position, "C")) &&
           (!is_tile_value(operand(position, "A")) || position != result_.started.front());
  }

  bool needs_finished(size_t position, const Flight& flight) const {
    const Buffer& result = operand(flight.position, "C");
    if (is_wgmma(position)) return operand(position, "A") == result;
    const Buffer& left = operand(flight.position, "A");
    return has_any({body_[position]}, [&](const Stmt& stmt) {
      // A view that was made outside the loop may be of anything.
      bool needs = stmt.as<TileOp>() && stmt.as<TileOp>()->operation->family == Family::gemm_async;
      needs |= tile_op_in(stmt, Family::gemm) != nullptr;
      for_each_use(
          stmt, [](const Expr& /*variable*/) {},
          [&](const Buffer& used) {
            const Buffer root = root_of(used);
            const bool is_unknown = root->space == Space::local && !root->holders &&
                                    !root->is_scalar && !own_.contains(root);
            needs |= !stmt.as<View>() &&
                     (root == result || (root == left && is_tile_value(left)) || is_unknown);
          });
      return needs;
    });
  }

  // Waits for the last of the running products that `is_due`, and so for all before it.
  void wait(size_t before, const std::function<bool(const Flight&)>& is_due) {
    const auto end = std::find_if(running_.rbegin(), running_.rend(), is_due).base();
    if (end == running_.begin()) return;
    if (result_.waits.empty() || result_.waits.back().before != before)
      result_.waits.push_back({before});
    Overlaps::Wait& last = result_.waits.back();
    last.leaves = running_.end() - end;
    last.finishes.insert(last.finishes.end(), running_.begin(), end);
    running_.erase(running_.begin(), end);
  }

  void round() {
    for (size_t i = 0; i < body_.size(); ++i) {
      wait(i, [&](const Flight& flight) { return needs_finished(i, flight); });
      if (!is_wgmma(i)) continue;
      result_.started.push_back(i);
      running_.push_back({i});
      wait(i + 1, [&](const Flight& flight) {
        return flight.position == i && (flight.is_old || !has_lasting_operands(i));
      });
    }
    wait(body_.size(), [&](const Flight& flight) { return !can_be_carried(flight.position); });
  }

  const Block& body_;
  const Buffers& staged_;
  bool may_carry_;
  Buffers own_;  // that the body allocates
  std::unordered_map<Buffer, Buffer> roots_;
  std::deque<Flight> running_;
  Overlaps result_;
};

}  // namespace

Overlaps overlap_products(const Block& body, const Buffers& staged, bool may_carry) {
  return Scheduler(body, staged, may_carry).run();
}

}  // namespace ww::compiler
