#include "compiler/codegen/locals.h"

#include <llvm/ADT/SmallPtrSet.h>

#include <algorithm>

#include "compiler/ir/buffer.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"

namespace ww::compiler {

Locals::Locals(const Block& body, const Arithmetic& arithmetic) : arithmetic_(arithmetic) {
  walk(body, [&](const Stmt& stmt) { survey(stmt); });
}

void Locals::survey(const Stmt& stmt) {
  if (const auto* made = stmt.as<Allocate>()) {
    const BufferNode* root = made->buffer.get();
    Array& array = arrays_[root];
    array.bits = 8 * bytes_of(made->buffer);
    array.is_in_memory |= array.bits > 8 * kMostBytes;
    places_[root] = {root, 0};
  } else if (const auto* store = stmt.as<Store>()) {
    note_access(store->buffer, store->indices[0], store->value.type());
  } else if (const auto* view = stmt.as<View>(); view && bind(*view)) {
    return;
  }
  for_each_region(stmt, [&](const Region& span) {
    const Type element = span.buffer->element;
    const auto& [start, extent] = span.slices[0];
    for (const Expr& word : {start, start + extent - 32 / element.bits()}) {
      note_access(span.buffer, word, element == kFloat32 ? kFloat32 : kUInt32);
    }
  });
  for_each_expr(stmt, [&](const Expr& expr) {
    walk(expr, [&](const Expr& node) {
      if (const auto* read = node.as<Load>()) {
        note_access(read->buffer, read->indices[0], node.type());
      } else if (const auto* address = node.as<Address>()) {
        const BufferNode* root = places_.lookup(address->buffer.get()).root;
        if (root != nullptr) arrays_[root].is_in_memory = true;
      }
    });
  });
}

void Locals::note_access(const Buffer& buffer, const Expr& index, Type type) {
  const BufferNode* root = places_.lookup(buffer.get()).root;
  if (root == nullptr) return;
  Array& array = arrays_[root];
  if (!array.piece) array.piece = type.is_bool() ? DType::uint8 : type;
  const int bits = 8 * type.bytes();
  const auto place = place_of(buffer, index);
  array.is_in_memory |= !place || bits != array.piece->bits() || place->bit % bits != 0 ||
                        place->bit + bits > array.bits;
}

std::optional<Locals::Place> Locals::place_of(const Buffer& buffer, const Expr& index) const {
  const Place start = places_.lookup(buffer.get());
  const int64_t element = index.constant().value_or(-1);
  if (start.root == nullptr || element < 0 || element > 8 * kMostBytes) return std::nullopt;
  return Place{start.root, start.bit + element * buffer->element.bits()};
}

bool Locals::bind(const Allocate& made) {
  Array& array = arrays_[made.buffer.get()];
  if (array.is_in_memory || !array.piece) return !array.is_in_memory;
  const int64_t pieces = array.bits / array.piece->bits();
  // The copies of an unrolled loop share a place.
  if (array.first >= owners_.size() || owners_[array.first] != made.buffer.get()) {
    array.first = owners_.size();
    owners_.resize(array.first + pieces, made.buffer.get());
    contents_.resize(owners_.size());
  }
  std::fill_n(&contents_[array.first], pieces,
              llvm::UndefValue::get(arithmetic_.type_of(*array.piece)));
  return true;
}

bool Locals::bind(const View& view) {
  const auto* address = view.address.as<Address>();
  if (address == nullptr) {
    places_[view.buffer.get()] = Place{};
    return false;
  }
  const auto place =
      place_of(address->buffer, address->indices.empty() ? integer(0) : address->indices[0]);
  places_[view.buffer.get()] = place.value_or(Place{});
  return place && !arrays_[place->root].is_in_memory;
}

llvm::Value** Locals::find(const Buffer& buffer, const Expr& index) {
  const auto place = buffer->space == Space::local ? place_of(buffer, index) : std::nullopt;
  if (!place) return nullptr;
  const Array& array = arrays_[place->root];
  return array.is_in_memory ? nullptr
                            : &contents_.at(array.first + place->bit / array.piece->bits());
}

llvm::Value** Locals::find_byte(const Buffer& allocation, int64_t offset) {
  const auto piece = piece_of(allocation);
  return piece ? &contents_.at(arrays_[allocation.get()].first + offset / piece->bytes()) : nullptr;
}

std::optional<Type> Locals::piece_of(const Buffer& allocation) const {
  const Array array = arrays_.lookup(allocation.get());
  return array.is_in_memory ? std::nullopt : array.piece;
}

void Locals::restore(std::vector<llvm::Value*> contents) {
  contents_ = std::move(contents);
  owners_.resize(contents_.size());
}

std::vector<size_t> Locals::written_in(const Block& block) const {
  llvm::SmallPtrSet<const BufferNode*, 16> written;
  const auto note = [&](const Buffer& buffer) {
    written.insert(places_.lookup(buffer.get()).root);
  };
  walk(block, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) note(store->buffer);
    for_each_region(stmt, [&](const Region& span) { note(span.buffer); });
  });
  std::vector<size_t> positions;
  for (size_t i = 0; i < owners_.size(); ++i) {
    if (written.contains(owners_[i])) positions.push_back(i);
  }
  return positions;
}

}  // namespace ww::compiler
