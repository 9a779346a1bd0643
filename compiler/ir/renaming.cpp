#include "compiler/ir/renaming.h"

#include <utility>

#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {

Buffer Renaming::replacement(const Buffer& buffer) const {
  const auto found = buffers_.find(buffer);
  return found != buffers_.end() ? found->second : buffer;
}

Expr Renaming::operator()(const Expr& expr) const {
  return rewrite(expr, [&](const Expr& node) {
    if (const auto found = variables_.find(node.get()); found != variables_.end()) {
      return found->second;
    }
    if (const auto* read = node.as<Load>(); read && buffers_.contains(read->buffer)) {
      return Expr({node.type(), Load{replacement(read->buffer), read->indices, read->location}});
    }
    if (const auto* place = node.as<Address>(); place && buffers_.contains(place->buffer)) {
      return Expr({node.type(), Address{replacement(place->buffer), place->indices}});
    }
    return node;
  });
}

Buffer Renaming::operator()(const Buffer& buffer) {
  BufferNode spec = *replacement(buffer);
  bool differs = false;
  for (Exprs* sizes : {&spec.shape, &spec.strides}) {
    for (Expr& size : *sizes) {
      const Expr old = std::exchange(size, (*this)(size));
      differs |= !old.same_as(size);
    }
  }
  if (differs) replace(buffer, std::make_shared<const BufferNode>(std::move(spec)));
  return replacement(buffer);
}

Stmt Renaming::operator()(const Stmt& stmt) {
  const Stmt own = map_exprs(stmt, [&](const Expr& expr) { return (*this)(expr); });
  const auto renamed = [&](auto kind) {
    if constexpr (requires { kind.buffer; }) kind.buffer = (*this)(kind.buffer);
    if constexpr (requires { kind.variable; }) kind.variable = (*this)(kind.variable);
    if constexpr (requires { kind.result; }) {
      if (kind.result) kind.result = (*this)(kind.result);
    }
    if constexpr (requires { kind.arguments; }) {
      for (Argument& argument : kind.arguments) {
        if (auto* region = std::get_if<Region>(&argument)) {
          region->buffer = replacement(region->buffer);
        }
      }
    }
    return Stmt(std::move(kind), stmt->location);
  };
  return map_blocks(std::visit(renamed, own->kind),
                    [&](const Block& block) { return (*this)(block); });
}

Block Renaming::operator()(const Block& block) {
  Block renamed;
  renamed.reserve(block.size());
  for (const Stmt& stmt : block) renamed.push_back((*this)(stmt));
  return renamed;
}

void Renaming::apply_to(Kernel& kernel) {
  const auto rename = [&](auto& list) {
    for (auto& each : list) each = (*this)(each);
  };
  kernel.host = (*this)(kernel.host);
  kernel.body = (*this)(kernel.body);
  rename(kernel.grid);
  rename(kernel.read_early);
  for (DisjointTensors& pair : kernel.disjoint) {
    pair.first = replacement(pair.first);
    pair.second = replacement(pair.second);
  }
  for (TensorMapDecl& map : kernel.tensor_maps) {
    map.tensor = replacement(map.tensor);
    map.byte_offset = (*this)(map.byte_offset);
    rename(map.extents);
    rename(map.byte_strides);
  }
}

Block Renaming::copy_of(const Block& block) {
  walk(block, [&](const Stmt& stmt) {
    if (const Expr old = bound_variable(stmt)) {
      replace(old, variable(old.as<Variable>()->name, old.type()));
    }
    if (const Buffer old = bound_buffer(stmt))
      replace(old, std::make_shared<const BufferNode>(*old));
  });
  return (*this)(block);
}

}  // namespace ww::compiler
