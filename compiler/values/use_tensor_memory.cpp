// Gives each product on Blackwell's tensor cores an accumulator in tensor memory.
//
// Before: the result of such a product is in registers.
// After:  it is copied to and from tensor memory, outside every loop in which nothing else uses it.
//         The kernel allocates those columns before its first product, and frees them after its
//         last.
//
//   for k in range(n):                            Tx.cta.copy(total_1, total)
//       Tx.cta.gemm(total, a, b, accum=True)  =>  for k in range(n):
//                                                     Tx.cta.gemm(total_1, a, b, accum=True)
//                                                 Tx.cta.copy(total, total_1)
#include <algorithm>
#include <bit>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/layout/hardware.h"
#include "compiler/target/instruction.h"
#include "compiler/tile/threads.h"
#include "compiler/values/passes.h"
#include "compiler/values/products.h"
#include "compiler/values/tensor_memory.h"

namespace ww::compiler {
namespace {

constexpr int64_t kLanes = 128;
constexpr int64_t kColumns = 512;
constexpr int64_t kFewestColumns = 32;

const TileOp* needs_accumulator(const Stmt& stmt) {
  const TileOp* op = tile_op_in(stmt, Family::gemm);
  const auto* dispatch = op != nullptr ? argument<std::string>(*op, "dispatch") : nullptr;
  const bool needs = dispatch != nullptr && *dispatch == name_of(Unit::tcgen05) &&
                     is_tile_value(region_of(*op, "C").buffer);
  return needs ? op : nullptr;
}

// The top-level statements from the first with a product to the last, and all the roles beside
// those.
std::span<const Stmt> span_of_products(const Block& body) {
  const bool has_roles = std::ranges::any_of(
      body, [](const Stmt& stmt) { return stmt.as<Role>() && has_any({stmt}, product_of_values); });
  const auto is_within = [&](const Stmt& stmt) {
    return (has_roles && stmt.as<Role>()) || has_any({stmt}, product_of_values);
  };
  return {std::ranges::find_if(body, is_within),
          std::find_if(body.rbegin(), body.rend(), is_within).base()};
}

class AccumulatorPlacer {
 public:
  explicit AccumulatorPlacer(const Kernel& kernel) : kernel_(kernel) {
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* place = stmt.as<View>() ? stmt.as<View>()->address.as<Address>() : nullptr;
      if (place != nullptr) roots_[bound_buffer(stmt)] = root_of(place->buffer);
    });
  }

  Block run() {
    const auto span = span_of_products(kernel_.body);
    const Stmt* const start = kernel_.body.data();
    const Block middle = placed({span.begin(), span.end()});
    const auto columns =
        integer(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(columns_, kFewestColumns))));
    Builder code = builder_at(span.front());
    const auto in_first_warp = [&](const std::function<void()>& body) {
      code.when(special(Special::warp_rank) < 1, body);
    };
    const auto meet = [&] {
      code.call("ptx.tcgen05.fence.before_thread_sync");
      synchronise(Scope::cta, code);
      code.call("ptx.tcgen05.fence.after_thread_sync");
    };
    code.emit_all({start, span.data()});
    const Buffer slot =
        code.allocate(make_buffer({"tensor_memory", kUInt32, Space::shared, {integer(1)}}));
    in_first_warp([&] {
      code.call("ptx.tcgen05.alloc", {{address(slot), columns}});
      code.call("ptx.tcgen05.relinquish_alloc_permit");
    });
    meet();
    code.emit(Let{base_, load(slot, {integer(0)}, {}, code.location)});
    code.emit_all(middle);
    code.location = span.back()->location;
    meet();
    in_first_warp([&] { code.call("ptx.tcgen05.dealloc", {{base_, columns}}); });
    code.emit_all({span.data() + span.size(), start + kernel_.body.size()});
    return code.close();
  }

 private:
  Buffer root_of(const Buffer& buffer) const {
    return roots_.contains(buffer) ? roots_.at(buffer) : buffer;
  }

  // The products in `stmt` whose results nothing else in it touches, one for each result.
  std::vector<Stmt> residents_of(const Stmt& stmt) const {
    if (!stmt.as<For>() && !stmt.as<While>())
      return needs_accumulator(stmt) ? Block{stmt} : Block{};
    std::vector<Stmt> products;
    Buffers others;
    walk({stmt}, [&](const Stmt& each) {
      const TileOp* op = needs_accumulator(each);
      if (op != nullptr) return products.push_back(each);
      others.insert(bound_buffer(each));
      for_each_use(
          each, [](const Expr& /*variable*/) {},
          [&](const Buffer& used) { others.insert(root_of(used)); });
    });
    std::erase_if(products, [&](const Stmt& product) {
      return !others.insert(region_of(*product.as<TileOp>(), "C").buffer).second;
    });
    return products;
  }

  Block placed(const Block& block) {
    Builder code;
    for (const Stmt& stmt : block) {
      Block after;
      Stmt changed = stmt;
      for (const Stmt& product : residents_of(stmt)) {
        const TileOp& op = *product.as<TileOp>();
        const Region registers = region_of(op, "C");
        code.location = product->location;
        const Region accumulator = whole(allocate(registers.buffer, op.scope, code));
        if (!stmt.as<TileOp>() || argument<Expr>(op, "accum")->constant() != 0) {
          code.tile_op("copy", op.scope, {{accumulator, registers}});
        }
        after.emplace_back(make_tile_op("copy", op.scope, {{registers, accumulator}}),
                           product->location);
        changed = rewrite({changed}, [&](const Stmt& each, Block& out) {
          const TileOp* own = needs_accumulator(each);
          const bool is_moved = own != nullptr && region_of(*own, "C").buffer == registers.buffer;
          out.push_back(is_moved ? Stmt(with_arguments(*own, {{"C", accumulator}}), each->location)
                                 : each);
        })[0];
      }
      code.emit_all({map_blocks(changed, [&](const Block& inner) { return placed(inner); })});
      code.emit_all(after);
    }
    return code.close();
  }

  Buffer allocate(const Buffer& result, Scope scope, Builder& code) {
    const Shape shape = shape_of(result);
    const Layout layout = shape[0] < kLanes
                              ? tmem_datapath_layout('F', shape[0], shape[1])
                              : Layout::checked({{shape[0] / kLanes, shape[1], Axis::TCol},
                                                 {kLanes, 1, Axis::TLane},
                                                 {shape[1], 1, Axis::TCol}});
    const Expr first =
        group_in(scope, kernel_) * tensor_columns(shape, Scope::cta, kernel_) + columns_;
    columns_ += tensor_columns(shape, scope, kernel_);
    return code.view(make_buffer({result->name, kFloat32, Space::tmem, result->shape, layout}),
                     base_ + cast(kUInt32, first));
  }

  const Kernel& kernel_;
  std::unordered_map<Buffer, Buffer> roots_;
  Expr base_ = variable("columns", kUInt32);
  int64_t columns_ = 0;
};

}  // namespace

int64_t tensor_columns(const Shape& shape, Scope scope, const Kernel& kernel) {
  return rounded_up(shape[0], kLanes) / kLanes * shape[1] *
         (kernel.threads() / threads_in(scope, kernel));
}

std::optional<Warning> tensor_memory_obstacle(const Kernel& kernel, int64_t columns) {
  const auto allocates = [](const Stmt& stmt) {
    return stmt.as<Call>() && stmt.as<Call>()->instruction->name == "ptx.tcgen05.alloc";
  };
  if (has_any(kernel.body, allocates)) {
    return Warning{"the kernel allocates tensor memory itself",
                   "call Tx.gemm with an accumulator of your own"};
  }
  const auto span = span_of_products(kernel.body);
  const auto returns = [](const Stmt& stmt) {
    return stmt.as<Jump>() && *stmt.as<Jump>() == Jump::exit_thread;
  };
  if (has_any({span.begin(), span.end()}, returns)) {
    return Warning{"a `return` would leave tensor memory allocated",
                   "return before the first product, or after the last"};
  }
  if (columns <= kColumns) return std::nullopt;
  return Warning{
      fmt::format("it would make {} columns of tensor memory, and there are {}", columns, kColumns),
      "use smaller tiles"};
}

Spread spread_for_tensor_memory(const Region& region, int threads, const Analyzer& known) {
  const Tile tile = make_tile(region, known);
  const int64_t word = std::max(32 / tile.bits(), 1);
  const int64_t across = std::max(threads / kWarpgroupThreads, 1);
  if (tile.rank() != 2 || tile.shape[1] % (across * word) != 0) {
    throw error("{} threads cannot share this {} tile of {}", threads, tile.shape_text(),
                tile.name());
  }
  const int64_t own = tile.shape[1] / across;
  const int64_t lanes = threads / across;
  std::vector<Spread::Digits> pattern{{{lanes, 1}}, {{own}, {across, lanes}}};
  if (tile.shape[0] < lanes) {
    pattern = {
        {{8, 4}, {2, 0, 1}, {lanes / kWarpThreads, kWarpThreads}},
        {{2 * word}, {4, 1}, {std::max<int64_t>(own / (8 * word), 1), 0, 2}, {across, lanes}}};
  }
  Axes axes(region.slices.size(), kBroadcast);
  for (int d = 0; d < 2; ++d) axes[tile.dimensions[d]] = d;
  return Spread(std::move(pattern), tile.shape, threads).along(axes);
}

void use_tensor_memory(Kernel& kernel, const Target& /*target*/) {
  if (has_any(kernel.body, needs_accumulator)) kernel.body = AccumulatorPlacer(kernel).run();
}

}  // namespace ww::compiler
