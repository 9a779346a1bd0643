// Moves each note of an index up its block, to just after the last statement that it needs, and
// there merges it with those like it. So notes are few, and part no instructions that later passes
// want side by side.
//
//   note(i, 0, 0); x[i] = 0            note(i, 0, 1)
//   note(i, 1, 1); x[i + 1] = 0   =>   x[i] = 0; x[i + 1] = 0
#include <algorithm>
#include <map>
#include <unordered_map>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// A place between statements: how many of the kernel's come before it.
using Position = size_t;

struct Note {
  Call call;
  Location location;
  Position ready = 0;  // from here on, its index and extent have the values that it means

  const Expr& operand(std::string_view name) const { return *argument<Expr>(call, name); }
  int64_t number(std::string_view name) const { return operand(name).constant().value_or(0); }

  bool tests_the_same_as(const Note& other) const {
    return ready == other.ready && equal(operand("index"), other.operand("index")) &&
           equal(operand("extent"), other.operand("extent"));
  }
  bool covers(const Note& other) const {
    return number("first") <= other.number("first") && number("last") >= other.number("last");
  }
  void widen_to(const Note& other) {
    const auto set = [&](std::string_view name, int64_t value) {
      call.arguments[*position_of(call.instruction->operands, name)] = integer(value);
    };
    set("first", std::min(number("first"), other.number("first")));
    set("last", std::max(number("last"), other.number("last")));
  }
};

// One with a pointer belongs to the instruction after it.
const Call* movable_note(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  const bool is_note = call != nullptr && call->instruction->name == kNoteIndex;
  return is_note && argument<Exprs>(*call, "pointer")->empty() ? call : nullptr;
}

bool may_be_the_last(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  return stmt.as<Jump>() || stmt.as<Assert>() || !blocks_of(stmt).empty() ||
         (call != nullptr && call->instruction->name == kInlinePtx);
}

class Gatherer {
 public:
  Block gather(const Block& block) {
    std::multimap<Position, Note> notes;
    std::vector<std::pair<Position, Stmt>> others;
    Position floor = ++now_;  // every thread that passes it comes this far
    for (const Stmt& stmt : block) {
      if (const Call* call = movable_note(stmt)) {
        add({*call, stmt->location, ready(stmt)}, floor, notes);
        continue;
      }
      const Position before = now_;
      if (stmt.as<For>() || stmt.as<While>()) {
        // What a loop changes anywhere may have changed by its start.
        ++now_;
        walk({stmt}, [&](const Stmt& inner) { note_changes(inner); });
      }
      others.emplace_back(before,
                          map_blocks(stmt, [&](const Block& inner) { return gather(inner); }));
      ++now_;
      note_changes(stmt);
      if (may_be_the_last(stmt)) floor = now_;
    }

    Block out;
    auto next = notes.begin();
    const auto flush = [&](Position until) {
      for (; next != notes.end() && next->first <= until; ++next) {
        std::erase(passed_[next->second.operand("index")->hash], &next->second);
        out.emplace_back(next->second.call, next->second.location);
      }
    };
    for (const auto& [before, stmt] : others) {
      flush(before);
      out.push_back(stmt);
    }
    flush(now_);
    return out;
  }

 private:
  void note_changes(const Stmt& stmt) {
    if (const Expr bound = bound_variable(stmt)) changed_[bound.get()] = now_;
    if (const Buffer bound = bound_buffer(stmt)) changed_[bound.get()] = now_;
    if (const auto* store = stmt.as<Store>()) changed_[store->buffer.get()] = now_;
  }

  Position ready(const Stmt& note) {
    Position latest = 0;
    for_each_use(
        note, [&](const Expr& variable) { latest = std::max(latest, changed_[variable.get()]); },
        [&](const Buffer& buffer) {
          latest = std::max(latest, buffer->is_scalar ? changed_[buffer.get()] : now_);
        });
    return latest;
  }

  void add(Note note, Position floor, std::multimap<Position, Note>& notes) {
    const Position position = std::max(floor, note.ready);
    std::vector<const Note*>& passed = passed_[note.operand("index")->hash];
    const auto makes_needless = [&](const Note* earlier) {
      return earlier->tests_the_same_as(note) && earlier->covers(note);
    };
    const size_t recent = std::min(passed.size(), kMostCompared);
    if (std::any_of(passed.end() - static_cast<ptrdiff_t>(recent), passed.end(), makes_needless))
      return;

    auto other = notes.upper_bound(position);
    for (size_t i = 0; i < kMostCompared && other != notes.begin(); ++i) {
      Note& earlier = (--other)->second;
      if (other->first == position && earlier.location == note.location &&
          earlier.number("dimension") == note.number("dimension") &&
          *argument<std::string>(earlier.call, "name") ==
              *argument<std::string>(note.call, "name") &&
          earlier.tests_the_same_as(note)) {
        return earlier.widen_to(note);
      }
    }
    passed.push_back(&notes.emplace(position, std::move(note))->second);
  }

  static constexpr size_t kMostCompared = 16;  // which keeps the time linear

  Position now_ = 0;
  std::unordered_map<const void*, Position> changed_;            // variables and buffers
  std::unordered_map<size_t, std::vector<const Note*>> passed_;  // on the way here, by their index
};

}  // namespace

Block with_notes_gathered(const Block& block) { return Gatherer().gather(block); }

}  // namespace ww::compiler
