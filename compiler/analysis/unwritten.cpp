#include "compiler/analysis/unwritten.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/analyzer.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

class Finder {
 public:
  std::unordered_map<Buffer, Unwritten> find(const Block& body) && {
    follow(body);
    std::unordered_map<Buffer, Unwritten> found;
    for (auto& [buffer, array] : arrays_) {
      if (!array.found.bytes.empty()) found[buffer] = std::move(array.found);
    }
    return found;
  }

 private:
  struct Array {
    std::vector<bool> is_written;  // by byte, on every way here
    size_t unwritten = 0;
    Unwritten found;
  };
  using Byte = std::pair<Array*, int64_t>;

  // Some bytes of an array; all of them, if it is not known which.
  struct Span {
    Array* array = nullptr;
    int64_t first = 0;
    int64_t end = 0;
    bool is_exact = false;
  };

  // Gives whether anything after `block` can follow it.
  bool follow(const Block& block) {
    return std::ranges::all_of(block, [&](const Stmt& stmt) { return follow(stmt); });
  }

  bool follow(const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) { read(expr); });
    if (const auto* store = stmt.as<Store>()) {
      write(span_of(store->buffer, store->indices[0], store->value.type().bytes()));
    } else if (const auto* made = stmt.as<Allocate>()) {
      Array& array = arrays_[made->buffer];
      array.unwritten = bytes_of(made->buffer);
      array.is_written.assign(array.unwritten, false);
      places_[made->buffer.get()] = {&array, 0, 0, true};
    } else if (const auto* call = stmt.as<Call>()) {
      follow(*call);
    } else if (const auto* branch = stmt.as<If>()) {
      return follow(*branch);
    } else if (const auto* view = stmt.as<View>(); view && view->buffer->space == Space::local) {
      places_[view->buffer.get()] = start_of(view->address);
      pointers_.bind(stmt);
    } else if (const auto* let = stmt.as<Let>()) {
      if (let->value.type() == Type::pointer(Space::local)) pointers_.bind(stmt);
    } else {
      for (const Block* body : blocks_of(stmt)) tried(*body);
    }
    return !stmt.as<Jump>();
  }

  bool follow(const If& branch) {
    auto first = tried(branch.then);
    auto second = tried(branch.otherwise);
    if (!first || !second) {
      for (const Byte& byte : first.value_or(second.value_or(std::vector<Byte>{}))) write(byte);
      return first || second;
    }
    std::ranges::sort(*first);
    for (const Byte& byte : *second) {
      if (std::ranges::binary_search(*first, byte)) write(byte);
    }
    return true;
  }

  // Follows `block` and undoes its writes. Gives them, unless it always jumps away.
  std::optional<std::vector<Byte>> tried(const Block& block) {
    std::vector<Byte> outer = std::exchange(writes_, {});
    const bool goes_on = follow(block);
    std::swap(outer, writes_);
    for (const auto& [array, byte] : outer) {
      if (array->is_written[byte]) ++array->unwritten;
      array->is_written[byte] = false;
    }
    return goes_on ? std::optional(std::move(outer)) : std::nullopt;
  }

  void follow(const Call& call) {
    if (call.instruction->name == "ptx.pin" || call.instruction->name == kNoteIndex) return;
    const Expr* accumulates = argument<Expr>(call, "accum");
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (const auto* values = std::get_if<Exprs>(&call.arguments[i])) {
        for (const Expr& value : *values) {
          if (value.type() == Type::pointer(Space::local)) read(whole(start_of(value).array));
        }
      }
      const auto* registers = std::get_if<Region>(&call.arguments[i]);
      if (registers == nullptr) continue;
      const Span span =
          span_of(registers->buffer, registers->slices[0].start, 4 * register_count(*registers));
      const Access access = call.instruction->operands[i].access;
      const bool discards = access == Access::writes || (access == Access::updates && accumulates &&
                                                         accumulates->constant() == 0);
      if (!discards) read(span);
      if (access != Access::reads) write(span);
    }
  }

  Span start_of(const Expr& pointer) {
    const auto [root, offset, alignment] = pointers_.storage(pointer);
    const auto found = arrays_.find(root);
    if (found == arrays_.end()) return {};
    const auto first = offset ? offset.constant() : std::nullopt;
    return {&found->second, first.value_or(0), 0, first.has_value()};
  }

  static Span whole(Array* array) {
    if (array == nullptr) return {};
    array->found.is_addressed = true;
    return {array, 0, std::ssize(array->is_written), false};
  }

  Span span_of(const Buffer& buffer, const Expr& index, int64_t bytes) {
    if (buffer->space != Space::local) return {};
    const Span start = places_[buffer.get()];
    if (!start.is_exact || !index.constant()) return whole(start.array);
    const int64_t size = std::ssize(start.array->is_written);
    const int64_t first = start.first + *index.constant() * buffer->element.bits() / 8;
    return {start.array, std::clamp<int64_t>(first, 0, size),
            std::clamp<int64_t>(first + bytes, 0, size), true};
  }

  void read(const Expr& expr) {
    if (!expr->reads_memory) return;
    if (const auto* load = expr.as<Load>()) {
      read(span_of(load->buffer, load->indices[0], expr.type().bytes()));
    }
    for (const Expr& part : children(expr)) read(part);
  }

  static void read(const Span& span) {
    if (span.array == nullptr || span.array->unwritten == 0) return;
    std::vector<bool>& found = span.array->found.bytes;
    if (span.array->found.is_addressed && !found.empty()) return;  // which bytes no longer matters
    for (int64_t byte = span.first; byte < span.end; ++byte) {
      if (span.array->is_written[byte]) continue;
      found.resize(span.array->is_written.size());
      found[byte] = true;
    }
  }

  void write(const Span& span) {
    if (!span.is_exact || span.array->unwritten == 0) return;
    for (int64_t byte = span.first; byte < span.end; ++byte) write(Byte{span.array, byte});
  }

  void write(const Byte& byte) {
    const auto& [array, position] = byte;
    if (array->is_written[position]) return;
    array->is_written[position] = true;
    --array->unwritten;
    writes_.push_back(byte);
  }

  Analyzer pointers_;
  std::unordered_map<Buffer, Array> arrays_;
  std::unordered_map<const BufferNode*, Span> places_;  // where each array or view starts
  std::vector<Byte> writes_;                            // in the block in hand
};

}  // namespace

std::unordered_map<Buffer, Unwritten> find_unwritten(const Block& body) {
  return Finder().find(body);
}

}  // namespace ww::compiler
