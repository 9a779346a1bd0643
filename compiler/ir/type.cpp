#include "compiler/ir/type.h"

#include "compiler/ir/diagnostic.h"

namespace ww::compiler {

std::string_view name_of(Space space) {
  switch (space) {
    case Space::global: return "global";
    case Space::shared: return "shared";
    case Space::cluster: return "shared::cluster";
    case Space::local: return "local";
    case Space::tmem: return "tmem";
    case Space::tensor_map: return "tensor_map";
  }
  throw internal_error("unknown space");
}

Type Type::parse(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  for (const Space space :
       {Space::global, Space::shared, Space::cluster, Space::local, Space::tensor_map}) {
    if (name == to_string(pointer(space))) return pointer(space);
  }
  for (const int lanes : {2, 4, 8, 16, 32}) {
    const std::string suffix = fmt::format("x{}", lanes);
    if (!name.ends_with(suffix)) continue;
    const auto dtype = parse_dtype(name.substr(0, name.size() - suffix.size()));
    if (dtype && *dtype != DType::boolean) return {*dtype, lanes};
  }
  throw error("there is no dtype '{}'", name)
      .with_fix("use a name such as 'int32', 'bfloat16' or 'float32x4'");
}

int Type::bits() const {
  if (!is_pointer()) return bits_of(dtype) * lanes;
  // A pointer to local memory is a generic address.
  return space == Space::shared || space == Space::cluster || space == Space::tmem ? 32 : 64;
}

Type raw_type(int bytes) {
  if (bytes == 1) return DType::uint8;
  if (bytes == 2) return DType::uint16;
  return {DType::uint32, bytes / 4};
}

std::string to_string(Type type) {
  if (type.is_pointer()) return fmt::format("{} pointer", name_of(type.space));
  if (type.is_scalar()) return std::string(name_of(type.dtype));
  return fmt::format("{}x{}", name_of(type.dtype), type.lanes);
}

}  // namespace ww::compiler
