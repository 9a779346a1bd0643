// Drops the pins that hold nothing in place, since each costs LLVM as much as a wgmma does.
//
// Before: buffers are flat.
// After:  every pin may precede a plain use of its registers, or follow a plain write of them that
//         is still needed, with no other pin or asynchronous write of them in between.
//
//   wgmma(d); wait_group(1); pin(d)        wgmma(d); wait_group(1)
//   wait_group(0); pin(d); x = d[0]   =>   wait_group(0); pin(d); x = d[0]
#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/accumulators.h"
#include "compiler/analysis/analyzer.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// Part of a local allocation or, without a root, any part of any.
struct Bits {
  const BufferNode* root = nullptr;
  int64_t first = 0;
  int64_t end = INT64_MAX;

  bool overlaps(const Bits& other) const {
    return root == nullptr || other.root == nullptr ||
           (root == other.root && first < other.end && other.first < end);
  }
  bool covers(const Bits& other) const {
    return root != nullptr && root == other.root && first <= other.first && other.end <= end;
  }
};

bool overlap(const std::vector<Bits>& all, const Bits& bits) {
  return std::ranges::any_of(all, [&](const Bits& each) { return each.overlaps(bits); });
}

// Parts of one allocation are joined, with whatever lies between them.
void add(std::vector<Bits>& all, const Bits& bits) {
  const auto like = std::ranges::find(all, bits.root, &Bits::root);
  if (like == all.end()) return all.push_back(bits);
  *like = {bits.root, std::min(like->first, bits.first), std::max(like->end, bits.end)};
}

// Statements that run one after another, of which only the last may renew registers: allocate them,
// pin them, or write them asynchronously.
struct Stretch {
  std::vector<Bits> written;  // plainly
  std::vector<Bits> used;     // plainly read or written
  std::vector<Bits> needed;   // read asynchronously
  Bits renewed;
  bool discards = false;  // what the renewed registers held
  std::vector<size_t> before;
  std::vector<size_t> after;

  void use(const Bits& bits, bool writes) {
    add(used, bits);
    if (writes) add(written, bits);
  }
};

bool is_pin(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->name == "ptx.pin";
}

class Paths {
 public:
  explicit Paths(const Block& body) : fresh_starts_(fresh_starts(body)) {
    follow(body, add_stretch());
  }

  // Pins are counted in the order in which they are written.
  bool holds_anything(size_t pin) const {
    const auto& [stretch, bits] = pins_[pin];
    if (bits.end == INT64_MAX) return true;
    return precedes_use(stretch, bits) || (follows_write(stretch, bits) && is_live(stretch, bits));
  }

 private:
  enum class Search : uint8_t { found, goes_on, ends_here };

  bool precedes_use(size_t pin, const Bits& bits) const {
    return search(pin, &Stretch::after, [&](const Stretch& each) {
      if (overlap(each.used, bits)) return Search::found;
      return each.renewed.covers(bits) ? Search::ends_here : Search::goes_on;
    });
  }

  bool follows_write(size_t pin, const Bits& bits) const {
    return overlap(stretches_[pin].written, bits) ||
           search(pin, &Stretch::before, [&](const Stretch& each) {
             if (each.renewed.covers(bits)) return Search::ends_here;
             return overlap(each.written, bits) ? Search::found : Search::goes_on;
           });
  }

  bool is_live(size_t pin, const Bits& bits) const {
    return search(pin, &Stretch::after, [&](const Stretch& each) {
      if (overlap(each.used, bits) || overlap(each.needed, bits)) return Search::found;
      return each.discards && each.renewed.covers(bits) ? Search::ends_here : Search::goes_on;
    });
  }

  bool search(size_t start, std::vector<size_t> Stretch::* way, const auto& look_at) const {
    std::unordered_set<size_t> seen;
    for (std::vector<size_t> pending = stretches_[start].*way; !pending.empty();) {
      const size_t next = pending.back();
      pending.pop_back();
      const Stretch& stretch = stretches_[next];
      const Search result = seen.insert(next).second ? look_at(stretch) : Search::ends_here;
      if (result == Search::found) return true;
      if (result == Search::ends_here) continue;
      pending.insert(pending.end(), (stretch.*way).begin(), (stretch.*way).end());
    }
    return false;
  }

  size_t add_stretch(std::initializer_list<size_t> before = {}) {
    stretches_.emplace_back();
    for (const size_t each : before) link(each, stretches_.size() - 1);
    return stretches_.size() - 1;
  }

  void link(size_t from, size_t to) {
    stretches_[from].after.push_back(to);
    stretches_[to].before.push_back(from);
  }

  // Goes on from the stretch `at`, and gives the one in which `block` ends. A loop is left from its
  // head, which adds paths and loses none.
  size_t follow(const Block& block, size_t at, size_t loop_head = 0) {
    for (const Stmt& stmt : block) {
      const bool is_loop = stmt.as<For>() || stmt.as<While>();
      if (is_loop) at = add_stretch({at});
      note(stmt, at);
      if (const auto* branch = stmt.as<If>()) {
        at = add_stretch({follow(branch->then, add_stretch({at}), loop_head),
                          follow(branch->otherwise, add_stretch({at}), loop_head)});
      } else if (const auto* jump = stmt.as<Jump>()) {
        if (*jump != Jump::exit_thread) link(at, loop_head);
        at = add_stretch();
      } else if (is_loop || stretches_[at].renewed.root != nullptr) {
        if (is_loop) link(follow(*blocks_of(stmt)[0], add_stretch({at}), at), at);
        at = add_stretch({at});
      }
    }
    return at;
  }

  void note(const Stmt& stmt, size_t at) {
    Stretch& stretch = stretches_[at];
    const auto use = [&](const Buffer& buffer, const Expr& index, int64_t width, bool writes) {
      if (buffer->space != Space::local || buffer->is_scalar) return;
      stretch.use(bits_of(buffer, index, width), writes);
    };
    for_each_expr(stmt, [&](const Expr& expr) {
      if (!expr->reads_memory) return;
      walk(expr, [&](const Expr& node) {
        const auto* read = node.as<Load>();
        if (read != nullptr) use(read->buffer, read->indices[0], node.type().bits(), false);
      });
    });
    if (const auto* store = stmt.as<Store>()) {
      use(store->buffer, store->indices[0], store->value.type().bits(), true);
    } else if (const auto* made = stmt.as<Allocate>(); made && !made->buffer->is_scalar) {
      stretch.renewed = {made->buffer.get()};
      stretch.discards = true;
    } else if (const auto* let = stmt.as<Let>();
               let ? let->value.type().is_pointer() : stmt.as<View>() != nullptr) {
      pointers_.bind(stmt);
    }
    if (stmt.as<Call>()) note_spans(stmt, at);
  }

  void note_spans(const Stmt& stmt, size_t at) {
    Stretch& stretch = stretches_[at];
    const Call& call = *stmt.as<Call>();
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const auto* span = std::get_if<Region>(&call.arguments[i]);
      if (span == nullptr) continue;
      const Access access = call.instruction->operands[i].access;
      const Bits bits =
          bits_of(span->buffer, span->slices[0].start, int64_t{32} * register_count(*span));
      if (is_pin(stmt)) pins_.emplace_back(at, bits);
      const bool is_plain = !is_pin(stmt) && call.instruction->starts == AsyncUnit::none;
      if (is_plain || bits.end == INT64_MAX) {
        stretch.use(bits, access != Access::reads);
      } else if (access == Access::reads) {
        add(stretch.needed, bits);
      } else {
        stretch.renewed = bits;
        stretch.discards = access == Access::writes || fresh_starts_.contains(&call);
        if (!stretch.discards && !is_pin(stmt)) add(stretch.needed, bits);
      }
    }
  }

  Bits bits_of(const Buffer& buffer, const Expr& index, int64_t width) const {
    const Storage storage = pointers_.storage(buffer);
    const auto offset = storage.root ? storage.byte_offset.constant() : std::nullopt;
    if (!offset || !index.constant()) return {storage.root.get()};
    const int64_t first = *offset * 8 + *index.constant() * buffer->element.bits();
    return {storage.root.get(), first, first + width};
  }

  std::unordered_set<const Call*> fresh_starts_;
  Analyzer pointers_;
  std::vector<Stretch> stretches_;
  std::vector<std::pair<size_t, Bits>> pins_;  // each with the stretch that it ends
};

}  // namespace

void drop_idle_pins(Kernel& kernel, const Target& /*target*/) {
  if (!has_any(kernel.body, is_pin)) return;
  const Paths paths(kernel.body);
  size_t pins = 0;
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt, Block& out) {
    if (!is_pin(stmt) || paths.holds_anything(pins++)) out.push_back(stmt);
  });
}

}  // namespace ww::compiler
