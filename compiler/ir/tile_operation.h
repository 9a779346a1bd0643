// The tile operations, `Tx.*`: what each takes. How each is lowered is in compiler/tile.
#pragma once

#include <span>

#include "compiler/ir/signature.h"

namespace ww::compiler {

struct TileOperation {
  enum class Family : uint8_t { copy, copy_async, gemm, gemm_async, elementwise, reduction, scan };

  std::string_view name;
  std::string_view doc;
  Family family = Family::copy;
  Signature operands;
  // For elementwise operations, an element of the result from those of the operands after `dst`;
  // for reductions, how two values combine.
  Expr (*compute)(const Exprs&) = nullptr;
};

std::span<const TileOperation> tile_operations();

TileOp make_tile_op(std::string_view name, Scope scope, const CallArguments& given);

// `op`, with these in place of its own.
TileOp with_arguments(TileOp op, const std::vector<std::pair<std::string_view, Argument>>& named);

// As the author writes it, such as "Tx.wg.copy".
std::string spelling_of(const TileOp& op);

// Whether it is a copy with `atomic_add`.
bool adds_atomically(const TileOp& op);

// The argument for the operand `name`, or null if it was left out.
template <class Kind>
const Kind* argument(const TileOp& op, std::string_view name) {
  const auto position = position_of(op.operation->operands, name);
  return position ? std::get_if<Kind>(&op.arguments[*position]) : nullptr;
}

}  // namespace ww::compiler
