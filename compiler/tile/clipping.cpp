#include "compiler/tile/clipping.h"

#include <algorithm>
#include <numeric>

#include "compiler/analysis/order.h"
#include "compiler/analysis/simplify.h"
#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/tile/atomic_add.h"
#include "compiler/tile/numbers.h"

namespace ww::compiler {
namespace {

Expr both(const Expr& a, const Expr& b) {
  return a.constant() || b.constant() ? apply(Op::logical_and, {a, b}) : a & b;
}

Type unsigned_of(int bits) {
  return bits == 4    ? DType::uint4
         : bits == 8  ? DType::uint8
         : bits == 16 ? DType::uint16
         : bits == 32 ? DType::uint32
                      : DType::uint64;
}

// A boolean is stored as a byte, but has no bits of its own.
Expr with_bits_of(const Expr& value, Type type) {
  return value.type().is_bool() || type.is_bool() ? cast(type, value) : reinterpret(type, value);
}

}  // namespace

ClippedTile::ClippedTile(const TileSite& site, Tile tile, int dimension, const Expr& fill)
    : tile_(std::move(tile)),
      dimension_(dimension),
      location_(site.location),
      target_(&site.target),
      adds_(adds_atomically(site.op)) {
  if (const Expr* given = fill ? &fill : argument<Expr>(site.op, "fill");
      given && !is_zero(*given)) {
    fill_ = converted_whole(*given, tile_.buffer->element.dtype, tile_.name());
  }
  if (tile_.space() != Space::global || site.flag("unchecked")) return;
  const Analyzer& known = site.known;
  for (int d = 0; d < tile_.buffer->rank(); ++d) {
    const auto kept = std::ranges::find(tile_.dimensions, d) - tile_.dimensions.begin();
    const int64_t extent = kept < tile_.rank() ? tile_.shape[kept] : 1;
    Expr& start = tile_.origin[d];
    const Expr& size = tile_.buffer->shape[d];
    const Facts first = known.facts(start);
    if (first.is_nonnegative() && is_at_most(start, extent, size, known)) continue;

    const Facts sizes = known.facts(size);
    const Type type = first.fits(kInt32) && sizes.most <= INT32_MAX ? kInt32 : kInt64;
    if (type == kInt64 && first.most + extent > INT32_MAX) start = cast(kInt64, start);
    // Taking a coordinate from it must not wrap.
    Expr room = cast(type, size) - cast(type, start);
    if (std::max<Wide>(sizes.least, 0) - first.most - extent < Facts::any(type).least) {
      room = apply(Op::max, {room, integer(0)});
    }
    edges_.push_back({kept < tile_.rank() ? static_cast<int>(kept) : -1, cast(type, start),
                      cast(type, size), room, !first.is_nonnegative() || !first.fits(type),
                      std::gcd(first.multiple, sizes.multiple)});
  }
}

void ClippedTile::anchor(Builder& code, const Exprs& own) {
  const Buffer& buffer = tile_.buffer;
  if (buffer->layout || tile_.rank() == 0) return;
  BufferNode view{buffer->name, buffer->element, buffer->space};
  for (int d = 0; d < tile_.rank(); ++d) {
    view.shape.push_back(integer(tile_.shape[d]));
    view.strides.push_back(buffer->strides[tile_.dimensions[d]]);
  }
  anchored_ = code.view(make_buffer(std::move(view)), address(buffer, tile_.indices(own)));
  anchor_ = own;
}

std::pair<Buffer, Exprs> ClippedTile::place_of(const Exprs& at) const {
  if (anchored_ == nullptr) return {tile_.buffer, tile_.indices(at)};
  Exprs offset;
  for (size_t d = 0; d < at.size(); ++d) offset.push_back(simplify(at[d] - anchor_[d]));
  return {anchored_, offset};
}

Expr ClippedTile::address_of(const Exprs& at) const {
  const auto [buffer, indices] = place_of(at);
  return address(buffer, indices);
}

const ClippedTile::Edge* ClippedTile::edge_within_runs(int width) const {
  const auto found = std::ranges::find(edges_, dimension_, &Edge::dimension);
  return found != edges_.end() && width > unit() && found->granule % width != 0 ? &*found : nullptr;
}

Exprs ClippedTile::moved(Exprs at, int offset) const {
  at[dimension_] = at[dimension_] + offset;
  return at;
}

Expr ClippedTile::is_inside(const Edge& edge, const Exprs& at, int offset) const {
  const Type type = edge.size.type();
  const Expr coordinate = edge.dimension < 0 ? integer(0) : at[edge.dimension];
  if (edge.may_start_before) {
    const Type magnitude = unsigned_of(type.bits());
    return cast(magnitude, edge.start + coordinate + offset) < cast(magnitude, edge.size);
  }
  // A thread's runs differ by constants, so they share the subtraction.
  Expr own = coordinate;
  int64_t fixed = offset;
  for (; match(own, Op::add) && children(own)[1].constant(); own = Expr(children(own)[0])) {
    fixed += *children(own)[1].constant();
  }
  if (own.constant()) return constant(type, fixed + *own.constant()) < edge.room;
  return constant(type, fixed) < edge.room - own;
}

Expr ClippedTile::is_inside(const Exprs& at, int width) const {
  const Edge* cutting = edge_within_runs(width);
  Expr inside = boolean(true);
  for (const Edge& edge : edges_) {
    if (&edge != cutting || edge.may_start_before) inside = both(inside, is_inside(edge, at, 0));
    if (&edge == cutting) inside = both(inside, is_inside(edge, at, width - 1));
  }
  return inside;
}

Expr ClippedTile::count_inside(const Exprs& at, int width) const {
  const Edge* cutting = edge_within_runs(width);
  if (cutting == nullptr) return select(is_inside(at, width), integer(width), integer(0));
  if (cutting->may_start_before) return {};
  const Expr left = cutting->room - at[dimension_];
  return select(is_inside(at, 1), cast(kInt32, apply(Op::min, {left, integer(width)})), integer(0));
}

Expr ClippedTile::filled(Type type) const {
  const Type element = tile_.buffer->element;
  if (type.bits() == 4) return cast(type, fill_ ? fill_ : integer(0));
  if (!fill_) return with_bits_of(constant(raw_type(type.bytes()), 0), type);
  const Expr one = cast(Type(element.dtype, element.lanes * unit()),
                        element.is_storage_only() && is_float(element.dtype)
                            ? cast({DType::float32, element.lanes * unit()}, fill_)
                            : fill_);
  return piece_of(Exprs(type.bits() / one.type().bits(), one), type, 0);
}

Expr ClippedTile::read(const Exprs& at, Type type) const {
  const auto [buffer, indices] = place_of(at);
  Expr whole = load(buffer, indices, type, location_);
  if (edges_.empty()) return whole;
  const int width = width_of(type);
  if (edge_within_runs(width) == nullptr) return select(is_inside(at, width), whole, filled(type));
  Exprs parts;
  for (int i = 0; i < width; i += unit())
    parts.push_back(read(moved(at, i), run_type(tile_, unit())));
  return select(is_inside(at, width), whole, piece_of(parts, type, 0));
}

void ClippedTile::write_inside(Builder& code, const Exprs& at, const Expr& value) const {
  const auto [buffer, indices] = place_of(at);
  if (!adds_) return code.store_raw(buffer, indices, value);
  add_atomically(code, address(buffer, indices), value, buffer->element.dtype, *target_);
}

void ClippedTile::write(Builder& code, const Exprs& at, const Expr& value) const {
  if (edges_.empty()) return write_inside(code, at, value);
  // What is stored was read outside the test, where loads can run ahead of it.
  const Expr held = code.let("value", value);
  const int width = width_of(held.type());
  code.open();
  write_inside(code, at, held);
  Block whole = code.close();
  code.open();
  for (int i = 0; edge_within_runs(width) != nullptr && i < width; i += unit()) {
    write(code, moved(at, i), piece_of({&held, 1}, run_type(tile_, unit()), i / unit()));
  }
  Block in_parts = code.close();
  code.branch(is_inside(at, width), std::move(whole), std::move(in_parts));
}

Type run_type(const Tile& tile, int width) {
  return width == 1 ? tile.buffer->element : raw_type(width * tile.bits() / 8);
}

Expr piece_of(std::span<const Expr> pieces, Type type, int64_t index) {
  const int given_bits = pieces[0].type().bits();
  if (given_bits == type.bits()) return with_bits_of(pieces[index], type);
  // Registers hold words, so a narrower piece is cut from the word that it is in.
  if (type.bits() < 32 && given_bits > 32) {
    const Expr word = piece_of(pieces, kUInt32, index * type.bits() / 32);
    return piece_of({&word, 1}, type, index % (32 / type.bits()));
  }
  const int bits = std::min({given_bits, type.bits(), 32});
  const int units_given = given_bits / bits;
  const int units_needed = type.bits() / bits;
  Exprs units;
  for (int64_t i = index * units_needed; std::ssize(units) < units_needed; ++i) {
    const Expr piece =
        with_bits_of(pieces[i / units_given], {unsigned_of(bits).dtype, units_given});
    units.push_back(extract(piece, static_cast<int>(i % units_given)));
  }
  return with_bits_of(vector_of(units), type);
}

Block edge_checks(const TileSite& site) {
  Builder code = site.builder();
  for (const Argument& argument : site.op.arguments) {
    const auto* region = std::get_if<Region>(&argument);
    if (region == nullptr || region->buffer->space == Space::global || site.flag("unchecked"))
      continue;
    for (size_t d = 0; d < region->slices.size(); ++d) {
      const Expr& start = region->slices[d].start;
      const Expr& size = region->buffer->shape[d];
      // One element is an index like any other, which the checker watches.
      const int64_t extent = constant_value(region->slices[d].extent, site.known).value_or(1);
      if (extent == 1 || (site.known.facts(start).is_nonnegative() &&
                          is_at_most(start, extent, size, site.known))) {
        continue;
      }
      const Type magnitude = unsigned_of(std::max(start.type().bits(), 32));
      const int64_t starts = std::max<int64_t>(*size.constant() - extent + 1, 0);
      code.emit(Assert{cast(magnitude, start) < starts, ""});
    }
  }
  return code.close();
}

}  // namespace ww::compiler
