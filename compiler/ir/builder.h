// Builds statements, checking each as it is made. The Python front end, the tile lowerings and C++
// programs all write IR through it:
//
//   Builder code;
//   code.loop("i", integer(0), n, [&](const Expr& i) { code.store(out, {i}, load(in, {i}) * 2); });
#pragma once

#include <functional>

#include "compiler/ir/signature.h"

namespace ww::compiler {

class Builder {
 public:
  // Given to each statement made from now on.
  Location location;

  virtual ~Builder() = default;

  template <class Kind>
  void emit(Kind kind) {
    blocks_.back().emplace_back(std::move(kind), location);
  }
  void emit_all(const Block& block);

  // Statements made between these two go into a block of their own.
  void open() { blocks_.emplace_back(); }
  virtual Block close();

  // `value`, evaluated here and once.
  Expr let(std::string name, const Expr& value);
  Buffer allocate(Buffer buffer);
  Buffer view(Buffer buffer, const Expr& address);
  // `buffer` as another shape over the storage of `parent`.
  Buffer alias(Buffer buffer, const Buffer& parent);
  // Converts a scalar to the buffer's type. A vector covers several elements.
  void store(const Buffer& buffer, Exprs indices, const Expr& value);
  // Writes `value`'s bytes as they are.
  void store_raw(const Buffer& buffer, Exprs indices, const Expr& value);

  // Gives the result, if the instruction has one.
  Expr call(std::string_view name, const CallArguments& given = {}, std::string result_name = "");
  void tile_op(std::string_view name, Scope scope, const CallArguments& given);

  void branch(const Expr& condition, Block then, Block otherwise = {});
  void when(const Expr& condition, const std::function<void()>& body);

  // A loop's variable, of the type that its bounds need.
  static Expr loop_variable(std::string name, const Expr& begin, const Expr& end, const Expr& step);
  void loop(const Expr& variable, const Expr& begin, const Expr& end, const Expr& step,
            Unroll unroll, Block body);
  void loop(std::string name, const Expr& begin, const Expr& end,
            const std::function<void(const Expr&)>& body, Unroll unroll = Unroll::unspecified);

 protected:
  size_t depth() const { return blocks_.size(); }
  Block& open_block(size_t level) { return blocks_[level]; }

 private:
  std::vector<Block> blocks_{1};
  // Tensor memory has no pointers, so an alias repeats its parent's address.
  std::vector<View> tmem_views_;
};

}  // namespace ww::compiler
