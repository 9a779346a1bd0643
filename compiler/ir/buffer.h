// Makes buffers, and other shapes over the same storage. Mistakes throw CompileError.
#pragma once

#include "compiler/ir/expr.h"

namespace ww::compiler {

// Checks `spec`, and fills in row-major placement if it has neither a layout nor strides. Global
// buffers end up with strides where strides can describe them, and all others with a layout.
Buffer make_buffer(BufferNode spec);

Buffer make_scalar(std::string name, Type type);

// A one-dimensional buffer over all of `buffer`'s storage, without its layout.
Buffer flattened(const Buffer& buffer);
bool is_flat(const Buffer& buffer);
bool is_row_major(const BufferNode& buffer);

Buffer reshaped(const Buffer& buffer, std::string name, Exprs shape, std::optional<Layout> layout);
// The last dimension is rescaled.
Buffer retyped(const Buffer& buffer, std::string name, Type element);
Buffer permuted(const Buffer& buffer, std::string name, const std::vector<int>& order);
// The calling thread's own registers, in storage order. An empty shape means one dimension.
Buffer thread_part(const Buffer& buffer, std::string name, Exprs shape);

// The storage of a buffer whose shape is constant.
int64_t bytes_of(const Buffer& buffer);

Region whole(const Buffer& buffer);
Region make_region(const Buffer& buffer, std::vector<Region::Slice> slices);

// The coordinate on `axis` of the element at `indices`, before any swizzle, as a `type`.
Expr position(const Buffer& buffer, const Exprs& indices, Axis axis = Axis::m, Type type = kInt32);

// The coordinate on `axis` to which `iters` send `index`.
Expr position(std::span<const Iter> iters, const Expr& index, Axis axis);

Expr swizzled(const Swizzle& swizzle, const Expr& offset);
Expr bytes_in(Type element, const Expr& count);

}  // namespace ww::compiler
