#include "compiler/analysis/overlap.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/analysis/order.h"
#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {
namespace {

// A peer's shared memory may be this CTA's own.
Space memory_of(const Region& region) {
  return region.buffer->space == Space::cluster ? Space::shared : region.buffer->space;
}

// Whether no two of a buffer's elements lie in one place.
bool has_distinct_elements(const Buffer& buffer) {
  if (is_row_major(*buffer)) return true;
  Iters iters = buffer->layout ? buffer->layout->canonical().shard : Iters{};
  for (size_t d = 0; d < buffer->strides.size(); ++d) {
    const auto extent = buffer->shape[d].constant();
    const auto stride = buffer->strides[d].constant();
    if (!extent || !stride) return false;
    if (*extent > 1) iters.push_back({*extent, *stride});
  }
  std::ranges::sort(iters, {}, &Iter::stride);
  Wide last = 0;
  for (const Iter& iter : iters) {
    if (iter.stride <= last) return false;
    last += Wide{iter.extent - 1} * iter.stride;
  }
  return true;
}

// Compares two regions that lie over one root.
class Comparison {
 public:
  Comparison(const Region& a, const Region& b, const Analyzer& known)
      : a_(a), b_(b), known_(known) {}

  // One tensor gives both parameters the same sizes.
  void identify(const Exprs& first, const Exprs& second) {
    for (size_t d = 0; d < first.size(); ++d) {
      const bool names_second = second[d].as<Variable>() != nullptr;
      const Expr& name = names_second ? second[d] : first[d];
      if (name.as<Variable>())
        sizes_[name.get()] = cast(name.type(), (names_second ? first : second)[d]);
    }
  }

  Overlap overlap() const {
    if (are_placed_alike()) {
      bool is_same = true;
      bool is_apart = false;
      for (size_t d = 0; d < a_.slices.size(); ++d) {
        const Region::Slice& first = a_.slices[d];
        const Region::Slice& second = b_.slices[d];
        is_same = is_same && are_equal(first.start, second.start) &&
                  are_equal(first.extent, second.extent);
        is_apart = is_apart || ends_before(first, second) || ends_before(second, first);
      }
      const bool is_parameter =
          memory_of(a_) == Space::global && known_.storage(a_.buffer).root == a_.buffer;
      if ((is_same || is_apart) && (is_parameter || has_distinct_elements(a_.buffer))) {
        return is_same ? Overlap::same : Overlap::none;
      }
    }
    return ends_before(a_, b_) || ends_before(b_, a_) ? Overlap::none : Overlap::possible;
  }

 private:
  Expr identified(const Expr& expr) const {
    if (sizes_.empty()) return expr;
    return rewrite(known_.expanded(expr), [&](const Expr& node) {
      const auto found = sizes_.find(node.get());
      return found != sizes_.end() ? found->second : node;
    });
  }

  bool are_equal(const Expr& a, const Expr& b) const {
    return equal(a, b) ||
           constant_value(cast(kInt64, identified(a)) - cast(kInt64, identified(b)), known_) == 0;
  }

  bool are_equal(const Exprs& a, const Exprs& b) const {
    return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) { return are_equal(x, y); });
  }

  // Null if it is unknown, or was read from what may have changed since.
  Expr offset_of(const Region& region) const {
    const Expr offset = known_.storage(region.buffer).byte_offset;
    return offset && !offset->reads_memory ? offset : Expr();
  }

  bool are_placed_alike() const {
    const BufferNode& a = *a_.buffer;
    const BufferNode& b = *b_.buffer;
    if (&a == &b) return true;
    return offset_of(a_) && offset_of(b_) && a.element.bits() == b.element.bits() &&
           a.layout == b.layout && are_equal(offset_of(a_), offset_of(b_)) &&
           are_equal(a.shape, b.shape) && are_equal(a.strides, b.strides);
  }

  bool ends_before(const Region::Slice& first, const Region::Slice& second) const {
    const auto extent = constant_value(first.extent, known_);
    return extent && is_at_most(identified(first.start), *extent, identified(second.start), known_);
  }

  // The region's first byte, or the one after its last. In most layouts any element may be either.
  Expr boundary(const Region& region, bool is_end) const {
    const Buffer& buffer = region.buffer;
    const bool ascends = !buffer->layout || is_row_major(*buffer);
    if (!ascends || buffer->element.bits() < 8) {
      if (!buffer->storage_elements()) return {};
      return offset_of(region) + (is_end ? bytes_of(buffer) : 0);
    }
    Exprs corner;
    for (const auto& [start, extent] : region.slices) {
      corner.push_back(cast(kInt64, start) + (is_end ? cast(kInt64, extent) - 1 : integer(0)));
    }
    const Expr element = position(buffer, corner, Axis::m, kInt64) + (is_end ? 1 : 0);
    return offset_of(region) + bytes_in(buffer->element, element);
  }

  bool ends_before(const Region& first, const Region& second) const {
    if (!offset_of(first) || !offset_of(second)) return false;
    // Shared tiles stay within their buffers, wherever they start.
    const Buffer& buffer = first.buffer;
    if (buffer->space == Space::shared &&
        is_at_most(offset_of(first), bytes_of(buffer), offset_of(second), known_)) {
      return true;
    }
    const Expr end = boundary(first, true);
    const Expr start = boundary(second, false);
    return end && start && is_at_most(identified(end), 0, identified(start), known_);
  }

  const Region& a_;
  const Region& b_;
  const Analyzer& known_;
  std::unordered_map<const ExprNode*, Expr> sizes_;
};

}  // namespace

Aliasing aliasing_of(const Region& a, const Region& b, const Analyzer& known) {
  if (memory_of(a) != memory_of(b)) return {Overlap::none};
  const Storage first = known.storage(a.buffer);
  const Storage second = known.storage(b.buffer);
  Comparison comparison(a, b, known);
  if (first.root == second.root) return {comparison.overlap()};
  if (!first.byte_offset || !second.byte_offset) return {Overlap::possible};
  if (memory_of(a) != Space::global) return {Overlap::none};

  Aliasing aliasing{Overlap::possible, first.root, second.root};
  if (first.root->rank() == second.root->rank()) {
    comparison.identify(first.root->shape, second.root->shape);
    comparison.identify(first.root->strides, second.root->strides);
    aliasing.overlap = comparison.overlap();
  }
  return aliasing;
}

bool needs_ordering(const Aliasing& aliasing, bool may_be_same, Kernel& kernel) {
  const bool is_harmless = aliasing.is_harmless(may_be_same);
  if (aliasing.first == nullptr) return !is_harmless;
  const auto found = std::ranges::find_if(kernel.disjoint, [&](const DisjointTensors& pair) {
    return std::minmax(pair.first, pair.second) == std::minmax(aliasing.first, aliasing.second);
  });
  if (found != kernel.disjoint.end()) {
    found->or_same &= is_harmless;
  } else {
    kernel.disjoint.push_back({aliasing.first, aliasing.second, is_harmless});
  }
  return false;
}

Region region_at(const Buffer& buffer, const Exprs& indices, Type type) {
  if (type.bits() > buffer->element.bits()) return whole(buffer);
  Region region{buffer, {}};
  for (const Expr& index : indices) region.slices.push_back({index, integer(1)});
  return region;
}

}  // namespace ww::compiler
