#include "compiler/values/specialize.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "compiler/analysis/analyzer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/renaming.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

constexpr int kWidestBytes = 16;

struct Symbol {
  Expr variable;
  int64_t value = 0;
  bool is_extent = false;
};

// The values that a call gives the kernel's sizes and integers, as its binding will find them.
class Symbols {
 public:
  Symbols(const Kernel& kernel, const std::vector<Passed>& call) {
    std::vector<Symbol> idle;
    for (size_t i = 0; i < call.size(); ++i) {
      const auto* tensor = std::get_if<PassedTensor>(&call[i]);
      if (tensor == nullptr) {
        const Expr& scalar = std::get<Expr>(kernel.parameters[i]);
        const auto* value = std::get_if<int64_t>(&call[i]);
        if (value != nullptr && scalar.type().is_integer()) offer({scalar, *value});
        continue;
      }
      const Buffer& buffer = std::get<Buffer>(kernel.parameters[i]);
      for (int d = 0; d < buffer->rank(); ++d) {
        offer({buffer->shape[d], tensor->shape[d], true});
        if (tensor->shape[d] > 1) offer({buffer->strides[d], tensor->strides[d]});
        if (tensor->shape[d] == 1) idle.push_back({buffer->strides[d], d + 1 == buffer->rank()});
      }
    }
    // A stride that no index multiplies may be anything.
    const size_t mattering = all.size();
    for (const Symbol& symbol : idle) offer(symbol);
    for (size_t i = 0; i < all.size(); ++i) {
      const auto is_it = [&](const Expr& size) { return size.same_as(all[i].variable); };
      const bool is_stride = !all[i].is_extent && std::ranges::any_of(kernel.sizes, is_it);
      if (is_stride && (all[i].value == 1 || i >= mattering)) fixed.push_back(all[i]);
    }
  }

  std::vector<Symbol> all;
  std::vector<Symbol> fixed;  // the strides that become constants

 private:
  void offer(const Symbol& symbol) {
    if (!symbol.variable.as<Variable>()) return;
    const auto is_it = [&](const Symbol& other) { return other.variable.same_as(symbol.variable); };
    const auto found = std::ranges::find_if(all, is_it);
    if (found == all.end()) return all.push_back(symbol);
    found->is_extent |= symbol.is_extent;
  }
};

bool fits(const Kernel& kernel, const std::vector<Passed>& call) {
  return std::ranges::equal(
      kernel.parameters, call, [](const auto& parameter, const Passed& passed) {
        const auto* buffer = std::get_if<Buffer>(&parameter);
        const auto* tensor = std::get_if<PassedTensor>(&passed);
        if (buffer == nullptr || tensor == nullptr) return buffer == nullptr && tensor == nullptr;
        return !(*buffer)->layout && (*buffer)->rank() == std::ssize(tensor->shape);
      });
}

// What an atomic, or an ordered load or store, moves. Null for any other statement.
Expr moved_atomically(const Stmt& stmt) {
  const auto* call = stmt.as<Call>();
  if (call == nullptr || argument<std::string>(*call, "sem") == nullptr) return {};
  const Expr* value = argument<Expr>(*call, "value");
  return value != nullptr ? *value : call->result;
}

// The tensors that the author reaches by pointers or vectors, counting on their alignment.
std::unordered_set<Buffer> reached_by_hand(const Kernel& kernel) {
  std::unordered_set<Buffer> roots;
  Analyzer known(kernel);
  const auto note = [&](const Buffer& buffer, Type type) {
    const Buffer root = known.storage(buffer).root;
    if (root != nullptr && (type.is_pointer() || type.bits() > root->element.bits()))
      roots.insert(root);
  };
  walk(kernel.body, [&](const Stmt& stmt) {
    known.bind(stmt);
    if (stmt.as<View>()) return note(bound_buffer(stmt), bound_buffer(stmt)->element);
    if (const auto* store = stmt.as<Store>()) note(store->buffer, store->value.type());
    const Expr moved = moved_atomically(stmt);
    for_each_expr(stmt, [&](const Expr& expr) {
      walk(expr, [&](const Expr& node) {
        if (const auto* read = node.as<Load>()) note(read->buffer, node.type());
        if (const auto* place = node.as<Address>())
          note(place->buffer, (moved ? moved : node).type());
      });
    });
  });
  return roots;
}

// Finds the variables on which the width of some access to global memory depends.
class Dependence {
 public:
  explicit Dependence(const Kernel& kernel) {
    for (const Block* block : {&kernel.host, &kernel.body}) {
      walk(*block, [&](const Stmt& stmt) { note(stmt); });
    }
    while (!pending_.empty()) {
      const Expr next = std::move(pending_.back());
      pending_.pop_back();
      walk(next, [&](const Expr& node) {
        const auto* read = node.as<Load>();
        const void* name =
            read != nullptr ? static_cast<const void*>(read->buffer.get()) : node.get();
        if (!(read != nullptr || node.as<Variable>()) || !found_.insert(name).second) return;
        pending_.insert(pending_.end(), sources_[name].begin(), sources_[name].end());
      });
    }
  }

  bool includes(const Expr& variable) const { return found_.contains(variable.get()); }
  // How many of the narrowest elements the widest access takes.
  int64_t widest_run() const { return 8 * kWidestBytes / bits_; }

 private:
  void note(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) sources_[let->variable.get()].push_back(let->value);
    if (const auto* loop = stmt.as<For>())
      sources_[loop->variable.get()] = {loop->begin, loop->step};
    if (const auto* store = stmt.as<Store>()) sources_[store->buffer.get()].push_back(store->value);
    if (const auto* view = stmt.as<View>(); view && view->buffer->space == Space::global) {
      pending_.push_back(view->address);
    }
    for_each_region(stmt, [&](const Region& region) {
      const BufferNode& buffer = *region.buffer;
      if (buffer.space != Space::global) return;
      bits_ = std::min(bits_, buffer.element.bits());
      for (size_t d = 0; d < buffer.strides.size(); ++d) {
        pending_.push_back(buffer.strides[d]);
        // One thread's copy of one element may be a gather's, which is widened.
        const bool is_one = region.slices[d].extent.constant() == 1 &&
                            !(stmt.as<TileOp>() && stmt.as<TileOp>()->scope == Scope::thread);
        if (buffer.strides[d].constant() != 1 || is_one) continue;
        pending_.push_back(buffer.shape[d]);
        pending_.push_back(region.slices[d].start);
      }
    });
  }

  std::unordered_map<const void*, Exprs> sources_;
  Exprs pending_;
  std::unordered_set<const void*> found_;
  int bits_ = 8 * kWidestBytes;
};

}  // namespace

Kernel specialized(Kernel kernel, const std::vector<Passed>& call) {
  if (!fits(kernel, call)) return kernel;
  const Symbols symbols(kernel, call);
  const std::unordered_set<Buffer> by_hand = reached_by_hand(kernel);
  Renaming renaming;
  for (const Symbol& symbol : symbols.fixed) {
    renaming.replace(symbol.variable, constant(symbol.variable.type(), symbol.value));
    std::erase_if(kernel.sizes, [&](const Expr& size) { return size.same_as(symbol.variable); });
  }
  for (size_t i = 0; i < call.size(); ++i) {
    auto* tensor = std::get_if<Buffer>(&kernel.parameters[i]);
    if (tensor == nullptr) continue;
    BufferNode spec = **tensor;
    const int found =
        std::max<int>(std::gcd<uint64_t>(std::get<PassedTensor>(call[i]).address, kWidestBytes),
                      spec.element.bytes());
    const bool is_promised = by_hand.contains(*tensor) || spec.alignment > kWidestBytes;
    spec.alignment = is_promised ? std::max(spec.alignment, found) : found;
    renaming.replace(*tensor, std::make_shared<const BufferNode>(std::move(spec)));
    *tensor = renaming(*tensor);
  }
  renaming.apply_to(kernel);

  const Dependence widths(kernel);
  Block facts;
  for (const auto& [variable, value, is_extent] : symbols.all) {
    if (is_extent && value > 0) facts.emplace_back(Assert{integer(0) < variable}, kernel.location);
    const int64_t factor = widths.includes(variable) ? std::gcd(value, widths.widest_run()) : 1;
    if (factor == 1) continue;
    facts.emplace_back(Assert{apply(Op::equal, {variable % factor, constant(variable.type(), 0)})},
                       kernel.location);
  }
  kernel.host.insert(kernel.host.begin(), facts.begin(), facts.end());
  return kernel;
}

}  // namespace ww::compiler
