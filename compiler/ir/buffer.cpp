#include "compiler/ir/buffer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/ir/ops.h"
#include "compiler/ir/stmt.h"

namespace ww::compiler {
namespace {

// A register array beyond this would live in memory, and take minutes to compile.
constexpr int64_t kMaxLocalBytes = 512 << 10;

// A product of two sizes can pass 2^31 although each is an int32.
Expr wide_product(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return integer(product(std::array{*a.constant(), *b.constant()}));
  }
  if (a.constant() == 1 || b.constant() == 1) return a * b;
  return cast(kInt64, a) * cast(kInt64, b);
}

Exprs row_major_strides(const Exprs& shape) {
  Exprs strides(shape.size(), integer(1));
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = wide_product(strides[i], shape[i]);
  return strides;
}

std::optional<Layout> layout_of(const BufferNode& buffer) {
  if (buffer.layout) return buffer.layout;
  Iters shard;
  for (int i = 0; i < buffer.rank(); ++i) {
    const auto extent = buffer.shape[i].constant();
    const auto stride = buffer.strides[i].constant();
    if (!extent || !stride || *extent == 0) return std::nullopt;
    shard.push_back({*extent, *stride, Axis::m});
  }
  return Layout::checked(std::move(shard));
}

std::optional<Exprs> strides_of(const Layout& layout, const Shape& shape) {
  const auto runs = layout.group(shape);
  if (!runs || layout.swizzle || layout.offset != Point{}) return std::nullopt;
  Exprs strides;
  for (const Iters& run : *runs) {
    if (run.size() > 1) return std::nullopt;
    strides.push_back(integer(run.empty() ? 1 : run[0].stride));
  }
  return strides;
}

void check_sizes(const BufferNode& spec, const Exprs& sizes, std::string_view what) {
  for (const Expr& size : sizes) {
    if (!size.type().is_integer() || size.constant().value_or(0) < 0) {
      throw error("the {} of {} must be integers, and not negative", what, spec.name);
    }
    if (size->reads_memory) {
      throw error("the {} of {} read a variable that can change", what, spec.name)
          .with_fix("give its present value a name first: `n: T.let = ...`");
    }
  }
}

void check_layout(const BufferNode& spec) {
  const Layout& layout = *spec.layout;
  const auto shape = spec.static_shape();
  if (!shape) {
    throw error("{} has a layout, so its shape must be constant", spec.name)
        .with_fix("describe run-time shapes with strides=");
  }
  if (product(*shape) != layout.size()) {
    throw error("{} has shape ({}), but its layout has {} elements", spec.name,
                fmt::join(*shape, ", "), layout.size());
  }
  for (int i = 0; i < kAxisCount; ++i) {
    const auto axis = static_cast<Axis>(i);
    const bool in_tmem = axis == Axis::TLane || axis == Axis::TCol;
    const bool suits = is_memory_axis(axis) ? in_tmem == (spec.space == Space::tmem)
                                            : spec.space == Space::local && axis <= Axis::tx;
    if (!suits && layout.canonical().span(axis) > 1) {
      throw error("the layout of {} uses the axis {}, which {} memory lacks", spec.name,
                  name_of(axis), name_of(spec.space));
    }
    if (layout.offset[axis] < 0) throw error("the layout of {} has a negative offset", spec.name);
  }
  if (std::ranges::any_of(layout.shard, [](const Iter& iter) { return iter.stride < 0; })) {
    throw error("the layout of {} has a negative stride", spec.name);
  }
  if (layout.swizzle && (spec.space == Space::local || spec.space == Space::tmem)) {
    throw error("{} is in {} memory, which cannot be swizzled", spec.name, name_of(spec.space));
  }
  if (spec.space == Space::local && !spec.holders &&
      layout.span(Axis::m) > kMaxLocalBytes / spec.element.bytes()) {
    throw error("{} is larger than the {} bytes that a thread can have", spec.name, kMaxLocalBytes);
  }
}

BufferNode alias(const Buffer& buffer, std::string name) {
  BufferNode spec = *buffer;
  spec.name = std::move(name);
  spec.is_scalar = false;
  spec.alignment = 1;
  spec.holders.reset();
  return spec;
}

// Counts the innermost iter's elements, and every other step along its axis, in units of another
// size.
std::optional<Layout> rescaled(const Layout& layout, int from_bits, int to_bits) {
  Layout result = layout.canonical();
  Iter& innermost = result.shard.back();
  bool is_exact = innermost.stride == 1 && is_memory_axis(innermost.axis);
  const auto rescale = [&](int64_t& count) {
    is_exact &= count * from_bits % to_bits == 0;
    count = count * from_bits / to_bits;
  };
  for (Iter& iter : result.shard) {
    if (iter.axis == innermost.axis) rescale(&iter == &innermost ? iter.extent : iter.stride);
  }
  rescale(result.offset[innermost.axis]);
  if (result.swizzle) {
    result.swizzle.base += std::countr_zero(static_cast<unsigned>(from_bits)) -
                           std::countr_zero(static_cast<unsigned>(to_bits));
  }
  return is_exact && result.swizzle.base >= 0 ? std::optional(result) : std::nullopt;
}

// The row-major number of an element whose indices are constants within a constant shape.
std::optional<int64_t> constant_element(const BufferNode& buffer, const Exprs& indices) {
  int64_t element = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t extent = *buffer.shape[i].constant();
    const int64_t index = indices[i].constant().value_or(-1);
    if (index < 0 || index >= extent) return std::nullopt;
    element = element * extent + index;
  }
  return indices.size() == buffer.shape.size() ? std::optional(element) : std::nullopt;
}

}  // namespace

Buffer make_buffer(BufferNode spec) {
  if (spec.element.is_pointer()) throw error("{} cannot hold pointers", spec.name);
  if (!std::has_single_bit(static_cast<unsigned>(spec.alignment))) {
    throw error("the alignment of {} must be a power of two, not {}", spec.name, spec.alignment);
  }
  spec.alignment = std::max(spec.alignment, spec.element.bytes());
  check_sizes(spec, spec.shape, "dimensions");
  check_sizes(spec, spec.strides, "strides");
  if (!spec.strides.empty() && (spec.layout || spec.strides.size() != spec.shape.size())) {
    throw error("{} needs either a layout, or one stride for each of its {} dimensions", spec.name,
                spec.rank());
  }
  if (!spec.layout && spec.strides.empty()) spec.strides = row_major_strides(spec.shape);
  if (!spec.layout && spec.space != Space::global) {
    spec.layout = layout_of(spec);
    spec.strides.clear();
    if (!spec.layout) {
      throw error("{} is in {} memory, so its shape must be constant and not empty", spec.name,
                  name_of(spec.space))
          .with_fix("compute the size from literals and constexprs");
    }
  }
  if (spec.layout) check_layout(spec);
  if (spec.holders && (spec.holders == Scope::thread || spec.holders == Scope::cluster ||
                       spec.rank() == 0 || !spec.element.is_scalar())) {
    throw error("a tile value is an array of numbers that a warp, a warpgroup or a CTA holds");
  }
  if (spec.space == Space::shared && spec.alignment > kSharedAlignment) {
    throw error("shared memory can be aligned to at most {} bytes", kSharedAlignment);
  }
  if (spec.layout && spec.space == Space::global) {
    if (auto strides = strides_of(*spec.layout, *spec.static_shape())) {
      spec.strides = std::move(*strides);
      spec.layout.reset();
    }
  }
  return std::make_shared<const BufferNode>(std::move(spec));
}

Buffer make_scalar(std::string name, Type type) {
  return make_buffer({.name = std::move(name),
                      .element = type,
                      .space = Space::local,
                      .shape = {integer(1)},
                      .is_scalar = true});
}

bool is_row_major(const BufferNode& buffer) {
  if (!buffer.layout) {
    return std::ranges::equal(buffer.strides, row_major_strides(buffer.shape), equal);
  }
  return buffer.layout->canonical() == Layout::row_major(*buffer.static_shape()).canonical();
}

bool is_flat(const Buffer& buffer) { return buffer->rank() == 1 && is_row_major(*buffer); }

Buffer flattened(const Buffer& buffer) {
  if (is_flat(buffer)) return buffer;
  BufferNode spec{buffer->name, buffer->element, buffer->space};
  spec.alignment = buffer->alignment;
  Expr span = integer(buffer->storage_elements().value_or(1));
  if (!buffer->storage_elements()) {
    for (int i = 0; i < buffer->rank(); ++i) {
      span = span + cast(kInt64, buffer->shape[i] - 1) * cast(kInt64, buffer->strides[i]);
    }
  }
  spec.shape = {span};
  return make_buffer(std::move(spec));
}

Buffer reshaped(const Buffer& buffer, std::string name, Exprs shape, std::optional<Layout> layout) {
  BufferNode spec = alias(buffer, std::move(name));
  spec.shape = std::move(shape);
  spec.strides.clear();
  const bool keeps_layout = !layout;
  spec.layout = keeps_layout ? layout_of(*buffer) : std::move(layout);
  if (keeps_layout && is_row_major(*buffer) && !(spec.layout && spec.static_shape())) {
    spec.layout.reset();
  } else if (!spec.layout) {
    throw error("{} has run-time strides, so it cannot take another shape", buffer->name);
  }
  Buffer view = make_buffer(std::move(spec));
  const auto needed = view->storage_elements();
  const auto available = buffer->storage_elements();
  if (needed && available && *needed > *available) {
    throw error("this view spans {} elements, but {} has {}", *needed, buffer->name, *available);
  }
  return view;
}

Buffer retyped(const Buffer& buffer, std::string name, Type element) {
  BufferNode spec = alias(buffer, std::move(name));
  spec.element = element;
  const int from = buffer->element.bits();
  const int to = element.bits();
  if (from == to) return make_buffer(std::move(spec));

  bool is_exact = spec.rank() > 0;
  const auto rescale = [&](Expr& count) {
    is_exact &= from > to || count.constant().value_or(1) % (to / from) == 0;
    count = from > to ? wide_product(count, integer(from / to)) : count / (to / from);
  };
  if (is_exact) rescale(spec.shape.back());
  if (spec.layout) {
    spec.layout = rescaled(*spec.layout, from, to);
    is_exact &= spec.layout.has_value();
  } else if (is_exact) {
    is_exact = spec.strides.back().constant() == 1;
    std::for_each(spec.strides.begin(), spec.strides.end() - 1, rescale);
  }
  if (!is_exact) {
    throw error("the rows of {} are not contiguous runs of whole {} values", buffer->name,
                to_string(element));
  }
  return make_buffer(std::move(spec));
}

Buffer permuted(const Buffer& buffer, std::string name, const std::vector<int>& order) {
  std::vector<int> dimensions(buffer->rank());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!std::ranges::is_permutation(order, dimensions)) {
    throw error("({}) is not an order of the {} dimensions of {}", fmt::join(order, ", "),
                buffer->rank(), buffer->name);
  }
  BufferNode spec = alias(buffer, std::move(name));
  for (size_t i = 0; i < order.size(); ++i) {
    spec.shape[i] = buffer->shape[order[i]];
    if (!spec.layout) spec.strides[i] = buffer->strides[order[i]];
  }
  if (buffer->layout) {
    spec.layout = buffer->layout->permute(*buffer->static_shape(), order);
    if (!spec.layout) throw error("the layout of {} does not split by its shape", buffer->name);
  }
  return make_buffer(std::move(spec));
}

Buffer thread_part(const Buffer& buffer, std::string name, Exprs shape) {
  if (buffer->space != Space::local) {
    throw error("{} is in {} memory, so no thread has a part of its own", buffer->name,
                name_of(buffer->space));
  }
  if (shape.empty()) shape = integers({*buffer->storage_elements()});
  return reshaped(flattened(buffer), std::move(name), std::move(shape), std::nullopt);
}

int64_t bytes_of(const Buffer& buffer) {
  // A swizzle moves whole chunks, so the padding of the last one is the buffer's too.
  const int64_t chunk = buffer->layout ? int64_t{1} << buffer->layout->swizzle.base : 1;
  const int64_t elements = (*buffer->storage_elements() + chunk - 1) / chunk * chunk;
  return (product(std::array{elements, int64_t{buffer->element.bits()}}) + 7) / 8;
}

Region whole(const Buffer& buffer) {
  Region region{buffer, {}};
  for (const Expr& extent : buffer->shape) region.slices.push_back({integer(0), extent});
  return region;
}

Region make_region(const Buffer& buffer, std::vector<Region::Slice> slices) {
  if (slices.size() != buffer->shape.size()) {
    throw error("{} has {} dimensions, but is given {} indices", buffer->name, buffer->rank(),
                slices.size());
  }
  for (const auto& [start, extent] : slices) {
    if (!start.type().is_integer() || !extent.type().is_integer()) {
      throw error("the bounds of a slice of {} must be integers", buffer->name);
    }
  }
  return {buffer, std::move(slices)};
}

Expr position(std::span<const Iter> iters, const Expr& index, Axis axis) {
  Expr sum = constant(index.type(), 0);
  int64_t weight = 1;
  for (size_t i = iters.size(); i-- > 0; weight *= iters[i].extent) {
    if (iters[i].axis != axis) continue;
    const Expr digit = i == 0 ? index / weight : index / weight % iters[i].extent;
    sum = digit * iters[i].stride + sum;
  }
  return sum;
}

Expr position(const Buffer& buffer, const Exprs& indices, Axis axis, Type type) {
  // An index that is in bounds did not wrap when it was last raised, so a constant step can be
  // taken after widening, where it joins the instruction's immediate offset.
  const auto widened = [&](const Expr& index) {
    const Apply* sum = match(index, Op::add);
    if (sum == nullptr || !is_signed(index.type().dtype) || index.type().bits() < 32 ||
        sum->operands[1].constant().value_or(0) <= 0) {
      return cast(type, index);
    }
    return cast(type, sum->operands[0]) + cast(type, sum->operands[1]);
  };
  Expr sum = constant(type, buffer->layout ? buffer->layout->offset[axis] : 0);
  if (!buffer->layout) {
    for (size_t i = 0; i < indices.size(); ++i) {
      sum = sum + widened(indices[i]) * cast(type, buffer->strides[i]);
    }
    return sum;
  }
  if (const auto element = constant_element(*buffer, indices)) {
    return constant(type, buffer->layout->offset[axis] +
                              compiler::apply(buffer->layout->shard, *element)[axis]);
  }
  const Shape shape = *buffer->static_shape();
  if (const auto runs = buffer->layout->group(shape)) {
    for (size_t i = 0; i < indices.size(); ++i) {
      sum = sum + position((*runs)[i], widened(indices[i]), axis);
    }
    return sum;
  }
  Expr flat = constant(type, 0);
  for (size_t i = 0; i < indices.size(); ++i) flat = flat * shape[i] + cast(type, indices[i]);
  return sum + position(buffer->layout->shard, flat, axis);
}

Expr swizzled(const Swizzle& swizzle, const Expr& offset) {
  if (!swizzle) return offset;
  const Expr source = offset & swizzle.source_mask();
  return offset ^ (swizzle.inner ? source >> swizzle.shift : source << swizzle.shift);
}

Expr bytes_in(Type element, const Expr& count) {
  return element.bits() < 8 ? count / (8 / element.bits()) : count * element.bytes();
}

}  // namespace ww::compiler
