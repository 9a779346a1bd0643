#include "compiler/ir/builder.h"

#include <algorithm>

#include "compiler/ir/ops.h"
#include "compiler/ir/tile_operation.h"
#include "compiler/ir/walk.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {

void Builder::emit_all(const Block& block) { append(blocks_.back(), block); }

Block Builder::close() {
  Block block = std::move(blocks_.back());
  blocks_.pop_back();
  if (blocks_.empty()) open();
  return block;
}

Expr Builder::let(std::string name, const Expr& value) {
  const bool is_atom = !value.as<Apply>() && !value.as<Load>() && !value.as<Address>();
  if (is_atom) return value;
  Expr bound = variable(std::move(name), value.type());
  emit(Let{bound, value});
  return bound;
}

Buffer Builder::allocate(Buffer buffer) {
  if (buffer->space != Space::local && buffer->space != Space::shared) {
    throw error("a kernel cannot allocate {} in {} memory", buffer->name, name_of(buffer->space))
        .with_fix("{}", buffer->space == Space::tmem ? "take it from a T.TMEMPool"
                                                     : "pass it in as a parameter");
  }
  emit(Allocate{buffer});
  return buffer;
}

Buffer Builder::view(Buffer buffer, const Expr& address) {
  if (buffer->space == Space::tmem) {
    if (!address.type().is_integer()) {
      throw error("the address of {} must be an integer, (lane << 16) + column", buffer->name);
    }
    tmem_views_.push_back({buffer, cast(kUInt32, address)});
    emit(tmem_views_.back());
    return buffer;
  }
  if (address.type() != Type::pointer(buffer->space)) {
    throw error("{} is declared in {} memory, but its data is a {}", buffer->name,
                name_of(buffer->space), to_string(address.type()));
  }
  emit(View{buffer, address});
  return buffer;
}

Buffer Builder::alias(Buffer buffer, const Buffer& parent) {
  if (parent->space != Space::tmem) return view(std::move(buffer), address(parent));
  const auto found = std::ranges::find(tmem_views_, parent, &View::buffer);
  if (found == tmem_views_.end()) throw error("{} belongs to another kernel", parent->name);
  return view(std::move(buffer), Expr(found->address));
}

void Builder::store(const Buffer& buffer, Exprs indices, const Expr& value) {
  const Type element = buffer->element;
  const bool covers_several = element.is_scalar() && value.type().is_vector() && !buffer->is_scalar;
  store_raw(buffer, std::move(indices),
            cast(covers_several ? Type(element.dtype, value.type().lanes) : element, value));
}

void Builder::store_raw(const Buffer& buffer, Exprs indices, const Expr& value) {
  check_access(buffer, indices, value.type());
  if (value.type().bits() == 4 && buffer->space != Space::local) {
    throw error("one {} cannot be written to {}, since it shares its byte with a neighbour",
                to_string(value.type()), buffer->name)
        .with_fix("write whole bytes, with vstore or a tile operation");
  }
  emit(Store{buffer, std::move(indices), value});
}

Expr Builder::call(std::string_view name, const CallArguments& given, std::string result_name) {
  Call made = make_call(name, given);
  if (const auto type = result_type(made)) {
    if (result_name.empty()) result_name = name.substr(name.rfind('.') + 1);
    made.result = variable(std::move(result_name), *type);
  }
  Expr result = made.result;
  emit(std::move(made));
  return result;
}

void Builder::tile_op(std::string_view name, Scope scope, const CallArguments& given) {
  emit(make_tile_op(name, scope, given));
}

void Builder::branch(const Expr& condition, Block then, Block otherwise) {
  emit(If{truth(condition), std::move(then), std::move(otherwise)});
}

void Builder::when(const Expr& condition, const std::function<void()>& body) {
  open();
  body();
  branch(condition, close());
}

Expr Builder::loop_variable(std::string name, const Expr& begin, const Expr& end,
                            const Expr& step) {
  Type type = kInt32;
  for (const Expr& bound : {begin, end, step}) {
    if (!bound.type().is_integer()) {
      throw error("the bounds of a loop must be integers, but one is {}", to_string(bound.type()));
    }
    // An int32 index could not reach the upper half of a uint32.
    if (bound.type().bits() == 64 || bound.type() == kUInt32) type = kInt64;
  }
  if (step.constant() == 0) throw error("the step of a loop cannot be zero");
  return variable(std::move(name), type);
}

void Builder::loop(const Expr& variable, const Expr& begin, const Expr& end, const Expr& step,
                   Unroll unroll, Block body) {
  const Type type = variable.type();
  emit(
      For{variable, cast(type, begin), cast(type, end), cast(type, step), unroll, std::move(body)});
}

void Builder::loop(std::string name, const Expr& begin, const Expr& end,
                   const std::function<void(const Expr&)>& body, Unroll unroll) {
  const Expr index = loop_variable(std::move(name), begin, end, integer(1));
  open();
  body(index);
  loop(index, begin, end, integer(1), unroll, close());
}

}  // namespace ww::compiler
