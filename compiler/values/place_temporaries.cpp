// Puts barriers around the uses of temporaries, and lets those that are not in use together share
// their shared memory.
//
// After: no buffer has holders. What is left is a kernel that could have been written by hand.
//
//   Tx.cta.copy(p_shared, p)            Tx.cta.copy(p_shared, p)
//   Tx.cta.gemm(c, p_shared, v)    =>   T.ptx.fence.proxy_async("shared::cta")
//                                       T.cuda.cta_sync()
//                                       Tx.cta.gemm(c, p_shared, v)
#include <algorithm>
#include <map>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"
#include "compiler/tile/threads.h"
#include "compiler/values/barriers.h"
#include "compiler/values/passes.h"
#include "compiler/values/products.h"

namespace ww::compiler {
namespace {

struct Temporary {
  Buffer buffer;
  size_t depth = 0;  // of the loops around its allocation
  int arena = 0;
  // Counting statements, parents first.
  size_t first = SIZE_MAX;
  size_t last = 0;
  int64_t offset = 0;
  bool is_read_asynchronously = false;
  bool is_the_authors = false;  // to wait for, since it goes into Tx.gemm_async

  int64_t end() const { return offset + bytes_of(buffer); }
  bool shares_bytes_with(const Temporary& other) const {
    return arena == other.arena && offset < other.end() && other.offset < end();
  }
};

// The memory of the temporaries that the groups of one scope have, in one role or outside them all.
struct Arena {
  Scope scope = Scope::cta;
  const Role* role = nullptr;
  Location location;
  int64_t bytes = 0;
  int alignment = 1;
  Buffer buffer;
};

class TemporaryPlacer {
 public:
  explicit TemporaryPlacer(const Kernel& kernel) : kernel_(kernel) {}

  Block run() {
    survey(kernel_.body, nullptr);
    place();
    const Hazards hazards{is_step, [&](const Stmt& stmt) { return accesses_of(stmt); },
                          [&](const GroupAccess& a, const GroupAccess& b) {
                            return (a.touch == Touch::writes || b.touch == Touch::writes) &&
                                   of(a.buffer).shares_bytes_with(of(b.buffer));
                          }};
    const Block body = with_barriers(fenced(kernel_.body), hazards);

    Builder code;
    for (Arena& arena : arenas_) {
      code.location = arena.location;
      arena.bytes = rounded_up(arena.bytes, groups_of(arena) > 1 ? arena.alignment : 1);
      arena.buffer = code.allocate(make_buffer({.name = "temporaries",
                                                .element = DType::uint8,
                                                .space = Space::shared,
                                                .shape = {integer(arena.bytes * groups_of(arena))},
                                                .alignment = arena.alignment}));
    }
    code.emit_all(without_idle_barriers(without_holders(body)));
    return code.close();
  }

 private:
  Temporary& of(const Buffer& buffer) { return all_[numbers_.at(buffer)]; }

  // A loop over a thread's own elements is one step, as a tile operation is.
  static bool is_step(const Stmt& stmt) {
    return !has_any({stmt}, [&](const Stmt& inner) {
      const bool is_shared = (inner.as<TileOp>() && inner.as<TileOp>()->scope != Scope::thread) ||
                             (inner.as<Allocate>() && is_temporary(bound_buffer(inner)));
      return is_shared && inner.operator->() != stmt.operator->();
    });
  }

  static GroupAccesses accesses_of(const Stmt& stmt) {
    GroupAccesses accesses;
    for_each_touch(stmt, [&](const Buffer& buffer, Touch touch) {
      // A ring has barriers of its own, and is reached through a view.
      if (is_temporary(buffer) && touch != Touch::points)
        accesses.push_back({buffer, touch, *buffer->holders});
    });
    return accesses;
  }

  void survey(const Block& block, const Role* role) {
    for (const Stmt& stmt : block) {
      ++position_;
      if (stmt.as<Allocate>() && is_temporary(bound_buffer(stmt))) add(stmt, role);
      for_each_use(
          stmt, [](const Expr& /*variable*/) {}, [&](const Buffer& buffer) { use(buffer, stmt); });
      const bool is_loop = stmt.as<For>() || stmt.as<While>();
      if (is_loop) loops_.push_back({position_, {}});
      for (const Block* inner : blocks_of(stmt))
        survey(*inner, stmt.as<Role>() ? stmt.as<Role>() : role);
      if (!is_loop) continue;
      for (const size_t number : loops_.back().used) all_[number].last = position_;
      loops_.pop_back();
    }
  }

  void add(const Stmt& stmt, const Role* role) {
    const Buffer buffer = bound_buffer(stmt);
    auto arena = std::ranges::find_if(arenas_, [&](const Arena& each) {
      return each.scope == buffer->holders && each.role == role;
    });
    if (arena == arenas_.end())
      arena = arenas_.insert(arena, {*buffer->holders, role, stmt->location});
    if (!numbers_.try_emplace(buffer, all_.size()).second) return;
    all_.push_back({buffer, loops_.size(), static_cast<int>(arena - arenas_.begin())});
  }

  // One that a loop uses, and did not make, is in use all through that loop.
  void use(const Buffer& buffer, const Stmt& stmt) {
    const auto found = numbers_.find(buffer);
    if (found == numbers_.end()) return;
    const size_t number = found->second;
    if (stmt.as<View>()) numbers_[bound_buffer(stmt)] = number;
    Temporary& temporary = all_[number];
    const bool outlasts = temporary.depth < loops_.size();
    temporary.first =
        std::min(temporary.first, outlasts ? loops_[temporary.depth].start : position_);
    temporary.last = position_;
    if (outlasts) loops_[temporary.depth].used.push_back(number);
    temporary.is_read_asynchronously |= reads_asynchronously(stmt);
    const TileOp* started = tile_op_in(stmt, Family::gemm_async);
    temporary.is_the_authors |= started != nullptr && !argument<std::string>(*started, "dispatch");
  }

  // The largest first, each as low as it fits.
  void place() {
    std::vector<Temporary*> order;
    order.reserve(all_.size());
    for (Temporary& temporary : all_) order.push_back(&temporary);
    std::ranges::stable_sort(order, std::greater(),
                             [](const Temporary* each) { return bytes_of(each->buffer); });
    for (auto next = order.begin(); next != order.end(); ++next) {
      Temporary& own = **next;
      const auto clashes = [&](const Temporary* other) {
        const bool are_together = own.is_the_authors || other->is_the_authors ||
                                  (own.first <= other->last && other->first <= own.last);
        return are_together && own.shares_bytes_with(*other);
      };
      for (auto other = order.begin();
           (other = std::find_if(order.begin(), next, clashes)) != next;) {
        own.offset = rounded_up((*other)->end(), own.buffer->alignment);
      }
      Arena& arena = arenas_[own.arena];
      arena.bytes = std::max(arena.bytes, own.end());
      arena.alignment = std::max(arena.alignment, own.buffer->alignment);
    }
  }

  // The tensor cores read shared memory through another proxy than threads write it.
  Block fenced(const Block& block) {
    Builder code;
    for (const Stmt& stmt : block) {
      code.location = stmt->location;
      code.emit_all({is_step(stmt) ? stmt : map_blocks(stmt, [&](const Block& inner) {
        return fenced(inner);
      })});
      for (const GroupAccess& access : is_step(stmt) ? accesses_of(stmt) : GroupAccesses()) {
        if (access.touch != Touch::writes || !of(access.buffer).is_read_asynchronously) continue;
        code.call("ptx.fence.proxy_async", {{"shared::cta"}});
        if (of(access.buffer).is_the_authors) synchronise(access.scope, code);
        break;
      }
    }
    return code.close();
  }

  int64_t groups_of(const Arena& arena) const {
    const int threads =
        arena.role != nullptr ? arena.role->warps * kWarpThreads : kernel_.threads();
    return std::max(threads / threads_in(arena.scope, kernel_), 1);
  }

  Block without_holders(const Block& block) {
    Renaming renaming;
    const Block placed = rewrite(block, [&](const Stmt& stmt, Block& out) {
      const Buffer buffer = bound_buffer(stmt);
      if (buffer == nullptr || !buffer->holders) return out.push_back(stmt);
      BufferNode plain = *buffer;
      plain.holders.reset();
      renaming.replace(buffer, make_buffer(std::move(plain)));
      if (is_tile_value(buffer)) return out.push_back(stmt);
      const Arena& arena = arenas_[of(buffer).arena];
      const int first = arena.role != nullptr ? arena.role->first_warp * kWarpThreads /
                                                    threads_in(arena.scope, kernel_)
                                              : 0;
      const Expr group = groups_of(arena) > 1 ? group_in(arena.scope, kernel_) - first : integer(0);
      const Expr place =
          apply(Op::offset, {address(arena.buffer), group * arena.bytes + of(buffer).offset});
      out.emplace_back(View{buffer, place}, stmt->location);
    });
    return renaming(placed);
  }

  struct Loop {
    size_t start = 0;
    std::vector<size_t> used;
  };

  const Kernel& kernel_;
  std::vector<Temporary> all_;
  std::unordered_map<Buffer, size_t> numbers_;  // of a temporary, or of a view of one
  std::vector<Arena> arenas_;
  std::vector<Loop> loops_;
  size_t position_ = 0;
};

}  // namespace

void place_temporaries(Kernel& kernel, const Target& /*target*/) {
  if (has_tile_values(kernel)) kernel.body = TemporaryPlacer(kernel).run();
}

}  // namespace ww::compiler
