// Finishes each cluster's reduction by an exchange among its CTAs.
//
// Every CTA reduces its own tile, and stores the result into an inbox of every CTA. Those stores
// count their bytes on an mbarrier there, so nothing waits for a fence. Each then combines the same
// values in the same order, and so has the same bits. Reductions that do not need each other are
// under way together.
//
// After: no operation is a cluster's.
#include <algorithm>
#include <numeric>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"
#include "compiler/tile/mbarriers.h"
#include "compiler/tile/threads.h"
#include "compiler/values/barriers.h"
#include "compiler/values/passes.h"
#include "compiler/values/spread_code.h"

namespace ww::compiler {
namespace {

bool is_clusters(const Stmt& stmt) {
  return stmt.as<TileOp>() && stmt.as<TileOp>()->scope == Scope::cluster;
}

// Whether another exchange starts before anything needs the `awaited` results, or may leave or
// wait.
bool reaches_another(std::span<const Stmt> rest, const Buffers& awaited) {
  const auto needs = [&](const Stmt& stmt) {
    bool found = stmt.as<Call>() || stmt.as<Jump>() || stmt.as<While>() || stmt.as<Role>();
    for_each_use(
        stmt, [](const Expr& /*variable*/) {},
        [&](const Buffer& used) { found |= awaited.contains(used); });
    return found;
  };
  for (const Stmt& stmt : rest) {
    if (has_any({stmt}, needs)) return false;
    if (has_any({stmt}, is_clusters)) return is_clusters(stmt);
  }
  return false;
}

class Exchanger {
 public:
  explicit Exchanger(const Kernel& kernel) : kernel_(kernel) { setup_.location = kernel.location; }

  Block run() {
    const auto first = std::ranges::find_if(
        kernel_.body, [](const Stmt& stmt) { return has_any({stmt}, is_clusters); });
    const Block before(kernel_.body.begin(), first);
    const Block rest = exchanged({first, kernel_.body.end()}, false);
    setup_.call("ptx.fence.mbarrier_init");
    setup_.call("ptx.barrier.cluster.arrive", {{"relaxed"}});
    // The wait comes as late as it can, so that loads are under way by then.
    const bool can_wait = !has_any(before, [](const Stmt& stmt) {
      return stmt.as<Role>() || barrier_in(stmt) == Scope::cluster ||
             (stmt.as<Call>() &&
              stmt.as<Call>()->instruction->name == "ptx.barrier.cluster.arrive");
    });
    if (can_wait) setup_.emit_all(before);
    setup_.call("ptx.barrier.cluster.wait");
    if (!can_wait) setup_.emit_all(before);
    setup_.emit_all(rest);
    return setup_.close();
  }

 private:
  Block exchanged(const Block& block, bool repeats) {
    Builder code;
    Block receipts;
    Buffers awaited;
    for (auto each = block.begin(); each != block.end(); ++each) {
      const Stmt& stmt = *each;
      code.location = stmt->location;
      if (is_clusters(stmt)) {
        located(stmt->location,
                [&] { append(receipts, exchange(*stmt.as<TileOp>(), repeats, code)); });
        awaited.insert(region_of(*stmt.as<TileOp>(), "dst").buffer);
        if (each != block.begin() && awaited.contains(bound_buffer(each[-1])) &&
            reaches_another({each + 1, block.end()}, awaited))
          continue;
        code.emit_all(std::exchange(receipts, {}));
        awaited.clear();
      } else {
        const bool is_loop = stmt.as<For>() || stmt.as<While>();
        code.emit_all({map_blocks(
            stmt, [&](const Block& inner) { return exchanged(inner, repeats || is_loop); })});
      }
    }
    return code.close();
  }

  // One that `repeats` has two inboxes. A peer fills the one again only once this CTA has arrived
  // for the other, and by then every thread here has read the first.
  // It sends, and gives the code that receives.
  Block exchange(const TileOp& op, bool repeats, Builder& code) {
    const Buffer result =
        op.operation->family == Family::reduction ? region_of(op, "dst").buffer : nullptr;
    if (!result || result->space != Space::local || result->element.bits() < 32 ||
        *argument<std::string>(op, "accum") == "True") {
      throw error("a cluster only reduces tile values, to registers of 32 or 64 bits");
    }
    if (kernel_.threads() < kernel_.cluster_size()) {
      throw error("a cluster of {0} CTAs reduces with at least {0} threads in each",
                  kernel_.cluster_size());
    }
    code.emit(TileOp{op.operation, Scope::cta, op.arguments});
    const Shape shape = shape_of(result);
    const int64_t ctas = kernel_.cluster_size();
    const int64_t sides = repeats ? 2 : 1;
    const Buffer inbox =
        setup_.allocate(make_buffer({.name = "inbox",
                                     .element = result->element,
                                     .space = Space::shared,
                                     .shape = integers({sides, product(shape), ctas}),
                                     .alignment = 16}));
    const Barriers full(setup_, "inbox_full", sides, Scope::cta, kernel_,
                        integer(repeats ? ctas : 1));
    const Turn turn(setup_, "inbox", sides);
    const Expr side = code.let("side", turn.stage());

    const Expr me = special(Special::thread_rank);
    const int64_t bytes = bytes_of(inbox) / sides;
    if (repeats) {
      synchronise(Scope::cta, code);
      code.when(me < ctas, [&] {
        code.call("ptx.fence.sync_restrict", {{"release"}});
        code.call("ptx.mbarrier.arrive.expect_tx",
                  {{full.at(side), integer(bytes / ctas)},
                   {{"remote", me}, {"sem", "relaxed"}, {"scope", "cluster"}}});
      });
    } else {
      code.when(me < 1, [&] {
        code.call("ptx.mbarrier.arrive.expect_tx", {{full.at(side), integer(bytes)}});
      });
    }
    const SpreadCode threads(code, Scope::cta, kernel_);
    const Tile tile = make_tile(whole(result), {}, UnitDimensions::keep);
    const LaidTile laid{result, Spread::of(tile, kernel_.threads()), shape};
    const Buffer own = threads.own_part(laid);
    const auto place = [&](const SpreadCode::Element& element, const Expr& rank) {
      Expr flat = integer(0);
      for (size_t d = 0; d < shape.size(); ++d) flat = flat * shape[d] + element.coordinates[d];
      return Exprs{side, flat, rank};
    };
    // Threads that hold the same elements share out the peers.
    const int64_t senders = std::gcd(ctas, laid.spread.replica_count());
    const Expr sender = code.let("sender", laid.spread.replica_of(special(Special::thread_rank)));
    code.when(sender < senders, [&] {
      threads.for_each(laid.spread, shape, [&](const SpreadCode::Element& element) {
        for (int64_t first = 0; first < ctas; first += senders) {
          const auto in_peer = [&](const Expr& pointer) {
            return code.call("ptx.map_shared_rank", {{pointer, sender + first}});
          };
          const Expr there =
              in_peer(address(inbox, place(element, special(Special::cluster_rank))));
          code.call("ptx.st_async", {{there, load(own, element.indices), in_peer(full.at(side))}});
        }
      });
    });
    code.open();
    code.call("ptx.mbarrier.try_wait",
              {{full.at(side), turn.phase()}, {{"sem", "relaxed"}, {"scope", "cluster"}}});
    code.call("ptx.fence.sync_restrict", {{"acquire"}});
    threads.for_each(laid.spread, shape, [&](const SpreadCode::Element& element) {
      Exprs parts;
      for (int64_t rank = 0; rank < ctas; ++rank) {
        parts.push_back(load(inbox, place(element, integer(rank)), {}, code.location));
      }
      for (size_t i = 0; i + 1 < parts.size(); i += 2) {
        parts.push_back(op.operation->compute({parts[i], parts[i + 1]}));
      }
      code.store(own, element.indices, parts.back());
    });
    turn.advance(code);
    return code.close();
  }

  const Kernel& kernel_;
  Builder setup_;
};

}  // namespace

void reduce_across_clusters(Kernel& kernel, const Target& /*target*/) {
  if (has_any(kernel.body, is_clusters)) kernel.body = Exchanger(kernel).run();
}

}  // namespace ww::compiler
