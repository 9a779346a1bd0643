#include "compiler/passes/vectorize.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

constexpr int64_t kMostLanes = 256;

// The accesses to one element in each iteration.
struct Stream {
  Buffer buffer;
  Exprs indices;
  Location location;
  bool is_read_first = false;
  bool is_written = false;
  bool is_plain = true;  // every access is unconditional, and of the element's own type
  std::optional<Region> region;
  Buffer registers;
};

// Its accesses can be listed, and every iteration runs it to the end.
bool is_straight(const Block& body) {
  bool straight = true;
  walk(body, [&](const Stmt& stmt) {
    straight &= stmt.as<Let>() || stmt.as<Allocate>() || stmt.as<Store>() || stmt.as<If>() ||
                stmt.as<Call>();
    for_each_region(stmt, [&](const Region&) { straight = false; });
    if (const auto* call = stmt.as<Call>()) straight &= call->instruction->is_pure;
  });
  return straight;
}

class Vectorizer {
 public:
  Vectorizer(For loop, int64_t lanes) : loop_(std::move(loop)), lanes_(integer(lanes)) {
    varying_.insert(loop_.variable.get());
    survey(loop_.body, true);
  }

  Block build(const Location& location) && {
    Builder code;
    for (Stream& stream : streams_) {
      if (stream.is_plain && !is_contested(stream)) stream.region = region_of(stream);
      if (!stream.region) continue;
      code.location = stream.location;
      stream.registers = code.allocate(
          make_buffer({stream.buffer->name, stream.buffer->element, Space::local, {lanes_}}));
      if (stream.is_read_first) {
        code.tile_op("copy", Scope::thread, {{whole(stream.registers), *stream.region}});
      }
    }
    code.location = location;
    loop_.body =
        rewrite(loop_.body, [&](const Stmt& stmt, Block& out) { out.push_back(staged(stmt)); });
    code.emit(loop_);
    for (const Stream& stream : streams_) {
      if (!stream.region || !stream.is_written) continue;
      code.location = stream.location;
      code.tile_op("copy", Scope::thread, {{*stream.region, whole(stream.registers)}});
    }
    return code.close();
  }

 private:
  void survey(const Block& block, bool is_certain) {
    for (const Stmt& stmt : block) {
      for_each_expr(stmt, [&](const Expr& expr) { survey(expr, is_certain); });
      if (const auto* store = stmt.as<Store>()) {
        note({store->buffer, store->indices, stmt->location, false, true,
              is_certain && store->value.type() == store->buffer->element});
        varying_.insert(store->buffer.get());
      }
      if (const auto* let = stmt.as<Let>()) definitions_[let->variable.get()] = let->value;
      varying_.insert(bound_variable(stmt).get());
      varying_.insert(bound_buffer(stmt).get());
      for (const Block* inner : blocks_of(stmt)) survey(*inner, false);
    }
  }

  void survey(const Expr& expr, bool is_certain) {
    const auto* operation = expr.as<Apply>();
    bool is_evaluated = is_certain;
    for (const Expr& child : children(expr)) {
      survey(child, is_evaluated);
      is_evaluated &= operation == nullptr || !is_lazy(operation->op);
    }
    if (const auto* read = expr.as<Load>()) {
      note({read->buffer, read->indices, read->location, true, false,
            is_certain && expr.type() == read->buffer->element});
    }
  }

  Stream* find(const Buffer& buffer, const Exprs& indices) {
    const auto found = std::ranges::find_if(streams_, [&](const Stream& stream) {
      return stream.buffer == buffer && std::ranges::equal(stream.indices, indices, equal);
    });
    return found != streams_.end() ? &*found : nullptr;
  }

  void note(Stream access) {
    const Buffer& buffer = access.buffer;
    if (buffer->space != Space::global && buffer->space != Space::shared) return;
    access.is_plain &= buffer->element.is_scalar() && !buffer->element.is_bool();
    if (Stream* earlier = find(buffer, access.indices)) {
      earlier->is_written |= access.is_written;
      earlier->is_plain &= access.is_plain;
    } else {
      streams_.push_back(std::move(access));
    }
  }

  bool is_contested(const Stream& stream) const {
    return std::ranges::any_of(streams_, [&](const Stream& other) {
      return &other != &stream && other.buffer == stream.buffer &&
             (other.is_written || stream.is_written);
    });
  }

  Expr expanded(const Expr& expr) const {
    return rewrite(expr, [&](const Expr& node) {
      const auto found = definitions_.find(node.get());
      return found != definitions_.end() ? expanded(found->second) : node;
    });
  }

  bool varies(const Expr& expr) const {
    bool found = false;
    walk(expr, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      found |= varying_.contains(read != nullptr ? static_cast<const void*>(read->buffer.get())
                                                 : node.get());
    });
    return found;
  }

  // The elements of all the iterations, if they are a run along one dimension.
  std::optional<Region> region_of(const Stream& stream) const {
    Region region{stream.buffer, {}};
    int stepping = 0;
    for (const Expr& given : stream.indices) {
      const Expr index = expanded(given);
      const bool steps = varies(index);
      const Expr start = steps ? simplify(index - loop_.variable + loop_.begin) : index;
      if (varies(start)) return std::nullopt;
      region.slices.push_back({start, steps ? lanes_ : integer(1)});
      stepping += steps ? 1 : 0;
    }
    return stepping == 1 ? std::optional(region) : std::nullopt;
  }

  Buffer registers_for(const Buffer& buffer, const Exprs& indices) {
    const Stream* stream = find(buffer, indices);
    return stream != nullptr ? stream->registers : nullptr;
  }

  Stmt staged(const Stmt& original) {
    const Exprs lane{loop_.variable - loop_.begin};
    Stmt stmt = map_exprs(original, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) {
        const auto* read = node.as<Load>();
        const Buffer registers = read ? registers_for(read->buffer, read->indices) : nullptr;
        return registers ? load(registers, lane) : node;
      });
    });
    const auto* store = stmt.as<Store>();
    const Buffer registers = store ? registers_for(store->buffer, store->indices) : nullptr;
    return registers ? Stmt(Store{registers, lane, store->value}, stmt->location) : stmt;
  }

  For loop_;
  Expr lanes_;
  std::vector<Stream> streams_;
  std::unordered_map<const ExprNode*, Expr> definitions_;
  std::unordered_set<const void*> varying_;  // what the body binds or writes
};

}  // namespace

Block vectorize(const For& loop, const Location& location) {
  const int64_t lanes = simplify(loop.end - loop.begin).constant().value_or(0);
  if (lanes < 2 || lanes > kMostLanes || loop.step.constant() != 1 || loop.begin->reads_memory ||
      !is_straight(loop.body)) {
    return {Stmt(loop, location)};
  }
  For promoted = loop;
  promoted.body = with_scalars_promoted(loop.body);
  return Vectorizer(std::move(promoted), lanes).build(location);
}

}  // namespace ww::compiler
