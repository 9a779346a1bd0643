#include "compiler/passes/buffer_names.h"

#include <algorithm>

#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/context.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

constexpr int kTmemColumnMask = 0xFFFF;
constexpr int kTmemCellBits = 32;

constexpr bool is_shared(Space space) { return space == Space::shared || space == Space::cluster; }

Arrangement arrangement_of(const BufferNode& buffer) {
  Arrangement result{.shape = buffer.static_shape().value_or(Shape{})};
  const std::optional<Layout>& layout = buffer.layout;
  if (!layout || layout->offset != Point{} || !layout->swizzle.inner || buffer.element.lanes != 1) {
    return result;
  }
  for (const Iter& iter : layout->shard) result.digits.push_back({iter.extent, iter.stride});
  result.swizzle_mask = layout->swizzle.source_mask();
  result.swizzle_shift = layout->swizzle.shift;
  return result;
}

std::optional<SourceNames::TmemRange> columns_of(const View& view, const Analyzer& known) {
  // What the address reads from memory is the start of the allocation.
  const Expr within = rewrite(known.expanded(view.address), [](const Expr& node) {
    return node.as<Load>() != nullptr ? cast(node.type(), integer(0)) : node;
  });
  const Buffer& buffer = view.buffer;
  const auto start = constant_value(within, known);
  if (!start || !buffer->layout) return std::nullopt;
  const int64_t bits = buffer->element.bits();
  const int64_t first = buffer->layout->offset[Axis::TCol] * bits / kTmemCellBits;
  const int64_t end = (buffer->layout->span(Axis::TCol) * bits + kTmemCellBits - 1) / kTmemCellBits;
  return SourceNames::TmemRange{buffer->name, static_cast<int>((*start & kTmemColumnMask) + first),
                                static_cast<int>(end - first), buffer->element.dtype,
                                buffer->static_shape().value_or(Shape{})};
}

}  // namespace

void BufferNames::observe(const Pass& pass, const Kernel& kernel) {
  if (pass.run == promote_scalars) note_tensor_memory(kernel);
  if (pass.run == plan_shared_memory) note_other_memories(kernel);
}

int BufferNames::add(SourceNames::Buffer buffer) {
  names_.buffers.push_back(std::move(buffer));
  return static_cast<int>(names_.buffers.size()) - 1;
}

void BufferNames::merge(Origin& origin, const Origin& more) {
  for (const int buffer : more.buffers) {
    if (std::ranges::count(origin.buffers, buffer) == 0) origin.buffers.push_back(buffer);
  }
  origin.is_known &= more.is_known;
  origin.may_stray |= more.may_stray;
}

void BufferNames::note_tensor_memory(const Kernel& kernel) {
  const auto is_view = [](const Stmt& stmt) {
    return stmt.as<View>() && bound_buffer(stmt)->space == Space::tmem;
  };
  if (!has_any(kernel.body, is_view)) return;
  Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
    for_each_region(stmt, [&](const Region& tile) {
      if (tile.buffer->space == Space::tmem)
        merge(uses_[stmt->location], origins_[tile.buffer.get()]);
    });
    if (!is_view(stmt) || origins_.contains(bound_buffer(stmt).get())) return;
    if (const auto columns = columns_of(*stmt.as<View>(), known)) {
      const auto range = static_cast<int>(names_.tensor_memory.size());
      origins_[bound_buffer(stmt).get()] = {{add({.name = columns->name, .tensor_memory = range})}};
      names_.tensor_memory.push_back(*columns);
    }
  });
}

void BufferNames::note_other_memories(const Kernel& kernel) {
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    if (const auto* tensor = std::get_if<Buffer>(&kernel.parameters[i])) {
      origins_[tensor->get()] = {{add({.name = (*tensor)->name, .parameter = i})}};
    }
  }
  for (const TensorMapDecl& map : kernel.tensor_maps) {
    origins_[map.variable.get()] = origins_[map.tensor.get()];
  }
  Context::walk(kernel, [&](const Stmt& stmt, const Analyzer& known) {
    note_uses(stmt);
    const auto* call = stmt.as<Call>();
    if (const auto* view = stmt.as<View>(); view && view->buffer->space != Space::local) {
      note_view(*view, known);
    } else if (const auto* let = stmt.as<Let>(); let && let->value.type().is_pointer()) {
      origins_[let->variable.get()] = origin_of(let->value);
    } else if (call != nullptr && call->instruction->name == "ptx.map_shared_rank") {
      origins_[call->result.get()] = origin_of(*argument<Expr>(*call, "ptr"));
    }
  });
}

BufferNames::Origin BufferNames::origin_of(const Expr& pointer) const {
  const auto* place = pointer.as<Address>();
  const auto found =
      origins_.find(place ? static_cast<const void*>(place->buffer.get()) : pointer.get());
  if (found != origins_.end()) return found->second;
  if (const Apply* step = match(pointer, Op::offset)) return origin_of(step->operands[0]);
  Origin origin{.is_known = !is_shared(pointer.type().space)};
  if (const Apply* choice = match(pointer, Op::select)) {
    origin = origin_of(choice->operands[1]);
    merge(origin, origin_of(choice->operands[2]));
  }
  return origin;
}

void BufferNames::note_view(const View& view, const Analyzer& known) {
  const Buffer& buffer = view.buffer;
  Origin origin = origin_of(view.address);
  const Expr offset = is_shared(buffer->space) ? known.storage(view.address).byte_offset : Expr();
  const auto start = offset ? constant_value(offset, known) : std::nullopt;
  const auto bytes = static_cast<int>(start ? bytes_of(buffer) : 0);
  int range = -1;
  if (start) {
    // The copies of an unrolled loop may each have the view elsewhere.
    const auto [known_range, is_new] = ranges_.try_emplace(buffer, names_.shared.size());
    if (is_new) {
      names_.shared.push_back({buffer->name, static_cast<int>(*start), bytes, buffer->element.dtype,
                               arrangement_of(*buffer)});
    }
    if (names_.shared[known_range->second].offset == *start) range = known_range->second;
  }

  // A view that starts with its parent and is declared larger is meant to cover what follows.
  bool is_own_allocation = range >= 0;
  for (int& number : origin.buffers) {
    SourceNames::Buffer made = names_.buffers[number];
    made.name = buffer->name;
    made.shared = range >= 0 ? range : made.allocation;
    if (made.allocation >= 0) {
      const SourceNames::SharedRange& parent = names_.shared[made.allocation];
      const bool fits = start >= parent.offset && *start + bytes <= parent.offset + parent.bytes;
      is_own_allocation &= start == parent.offset && !fits;
      origin.may_stray |= !fits;
    }
    number = add(std::move(made));
  }
  if (is_own_allocation) origin = {{add({buffer->name, -1, -1, range, range})}};
  origins_[buffer.get()] = std::move(origin);
}

void BufferNames::note_uses(const Stmt& stmt) {
  const auto use = [&](const Buffer& buffer, const Location& location) {
    if (buffer->space != Space::local) merge(uses_[location], origins_[buffer.get()]);
  };
  if (const auto* store = stmt.as<Store>()) use(store->buffer, stmt->location);
  // What is made from an address, as a matrix descriptor is, goes by the same name.
  const bool may_describe = stmt.as<Let>() || stmt.as<Call>();
  for_each_expr(stmt, [&](const Expr& expr) {
    if (!may_describe && !expr->reads_memory) return;
    walk(expr, [&](const Expr& node) {
      if (const auto* read = node.as<Load>()) {
        use(read->buffer, read->location ? read->location : stmt->location);
      } else if (const auto* place = node.as<Address>(); place && may_describe) {
        use(place->buffer, stmt->location);
      }
    });
  });

  const auto* call = stmt.as<Call>();
  if (call == nullptr || call->instruction->name == kNoteIndex) return;
  // The author's own PTX may make an address of anything.
  if (call->instruction->name == kInlinePtx) uses_[stmt->location].is_known = false;
  for_each_expr(stmt, [&](const Expr& operand) {
    if (!operand.type().is_pointer()) return;
    Origin origin = origin_of(operand);
    origin.may_stray = is_shared(operand.type().space);
    merge(uses_[stmt->location], origin);
  });
}

void BufferNames::add_to(SourceNames& names, std::span<const Location> sites) && {
  names.shared = std::move(names_.shared);
  names.tensor_memory = std::move(names_.tensor_memory);
  std::unordered_map<int, int> kept;  // most views are used by no line
  for (int site = 0; site < std::ssize(sites); ++site) {
    const auto found = uses_.find(sites[site]);
    if (found == uses_.end() || found->second.buffers.empty()) continue;
    auto& [buffers, is_known, may_stray] = found->second;
    for (int& buffer : buffers) {
      const auto [number, is_new] = kept.try_emplace(buffer, kept.size());
      if (is_new) names.buffers.push_back(names_.buffers[buffer]);
      buffer = number->second;
    }
    names.uses.push_back({site, std::move(buffers), is_known && may_stray});
  }
}

}  // namespace ww::compiler
