#include "runtime/artifact/file.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ww {

// NOLINTBEGIN(misc-use-internal-linkage): the JSON library finds these by their arguments

using Json = nlohmann::json;

template <typename Enum>
Enum known(std::optional<Enum> parsed, const Json& name) {
  if (parsed) return *parsed;
  throw std::invalid_argument(name.dump() + " is an unknown name");
}

void to_json(Json& json, DType dtype) { json = name_of(dtype); }
void from_json(const Json& json, DType& dtype) {
  dtype = known(parse_dtype(json.get<std::string>()), json);
}

void to_json(Json& json, const Formula& formula) {
  json = Json::array();
  for (const auto& [op, value] : formula.steps) json.push_back(Json::array({name_of(op), value}));
}
void from_json(const Json& json, Formula& formula) {
  formula.steps.clear();
  for (const Json& step : json) {
    const Json& name = step.at(0);
    formula.steps.push_back({known(parse_formula_op(name.get<std::string>()), name), step.at(1)});
  }
}

// A variant is an object with one key, the name of its alternative.
constexpr std::array<const char*, 2> names_in(const decltype(Parameter::kind)& /*kind*/) {
  return {"tensor", "scalar"};
}
constexpr std::array<const char*, std::variant_size_v<EntryArgument>> names_in(
    const EntryArgument& /*argument*/) {
  return std::array{"passed", "computed", "tensor_map", "struct"};
}
constexpr std::array<const char*, 2> names_in(
    const decltype(StructArgument::Field::value)& /*value*/) {
  return {"passed", "computed"};
}

template <typename... Kinds>
void to_json(Json& json, const std::variant<Kinds...>& value) {
  std::visit([&](const auto& kind) { json[names_in(value)[value.index()]] = kind; }, value);
}
template <typename... Kinds>
void from_json(const Json& json, std::variant<Kinds...>& value) {
  size_t index = 0;
  const auto take = [&]<typename Kind>() {
    const auto found = json.find(names_in(value)[index++]);
    if (found != json.end()) value = found->template get<Kind>();
    return found != json.end();
  };
  if (!(take.template operator()<Kinds>() || ...)) {
    throw std::invalid_argument("a parameter or argument is of an unknown kind");
  }
}

// The structured binding stops compiling when a struct gains a field that is not listed here.
#define WW_STORE(Type, ...)                                          \
  NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Type, __VA_ARGS__) \
  inline void list_every_field(const Type& whole) {                  \
    [[maybe_unused]] const auto& [__VA_ARGS__] = whole;              \
  }

WW_STORE(Symbol, name, dtype)
WW_STORE(TensorParameter, dtype, shape, strides, alignment, written, read_early)
WW_STORE(ScalarParameter, dtype, symbol)
WW_STORE(Parameter, name, kind)
WW_STORE(Requirement, holds, text)
WW_STORE(Disjoint, first, second, or_same)
WW_STORE(PassedArgument, parameter)
WW_STORE(ComputedArgument, name, dtype, value)
WW_STORE(TensorMapRecipe, parameter, dtype, byte_offset, extents, byte_strides, box, swizzle_bytes,
         l2_promotion_bytes, padded, stored_columns)
WW_STORE(StructArgument::Field, offset, value)
WW_STORE(StructArgument, bytes, fields)
WW_STORE(Arrangement::Digit, extent, stride)
WW_STORE(Arrangement, shape, digits, swizzle_mask, swizzle_shift)
WW_STORE(SourceNames::Frame, file, function, line, column)
WW_STORE(SourceNames::SharedRange, name, offset, bytes, dtype, arrangement)
WW_STORE(SourceNames::TmemRange, name, column, columns, dtype, shape)
WW_STORE(SourceNames::Role, name, first_warp, warps)
WW_STORE(SourceNames::Buffer, name, parameter, tensor_memory, shared, allocation)
WW_STORE(SourceNames::Use, site, buffers, is_complete)
WW_STORE(SourceNames, sites, shared, roles, tensor_memory, buffers, uses)
WW_STORE(Artifact, entry, target, ptx, cubin, symbols, parameters, requirements, arguments, grid,
         cluster, block, shared_bytes, names, starts_early, disjoint, cooperative)

// NOLINTEND(misc-use-internal-linkage)

namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89WWK\r\n\x1a\n";
constexpr std::array kCodeFields{"ptx", "cubin"};
constexpr int kDeepestIndex = 32;  // copying JSON recurses

// The 64-bit words at the start of a file.
enum Word : uint8_t { kVersion = 1, kFileSize, kChecksum, kIndexSize, kWords };

constexpr size_t offset_of(Word word) { return word * sizeof(uint64_t); }

uint64_t get(std::string_view file, Word word) {
  uint64_t value = 0;
  std::memcpy(&value, &file[offset_of(word)], sizeof value);
  return value;
}

void set(std::string& file, Word word, uint64_t value) {
  std::memcpy(&file[offset_of(word)], &value, sizeof value);
}

uint64_t checksum_of(std::string_view file) {
  const std::string_view covered = file.substr(offset_of(kIndexSize));
  return XXH64(covered.data(), covered.size(), 0);
}

void check_header(std::string_view file) {
  if (file.empty() || !kMagic.starts_with(file.substr(0, kMagic.size()))) {
    throw FormatError("not a Warpwright kernel file");
  }
  if (file.size() < offset_of(kWords)) throw FormatError("the file is truncated, in its header");
  if (const uint64_t version = get(file, kVersion); version > kFileVersion) {
    throw FormatError(fmt::format(
        "the file has format {}, but this Warpwright reads up to {}; update it, or export again",
        version, kFileVersion));
  }
  const uint64_t size = get(file, kFileSize);
  if (file.size() < size) {
    throw FormatError(
        fmt::format("the file is truncated: it has {} of {} bytes", file.size(), size));
  }
  if (file.size() > size || get(file, kVersion) == 0 || checksum_of(file) != get(file, kChecksum)) {
    throw FormatError("the file is damaged: it does not match its header");
  }
}

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset <= bytes.size() && size <= bytes.size() - offset) return bytes.substr(offset, size);
  throw std::invalid_argument("a part lies past its end");
}

Json parse_index(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepestIndex) throw std::invalid_argument("its index is nested too deeply");
    if (event == Json::parse_event_t::value && parsed.is_number_float()) {
      throw std::invalid_argument(parsed.dump() + " is not an integer");
    }
    return true;
  });
}

std::vector<Artifact> read_body(std::string_view body, uint64_t index_size) {
  Json index = parse_index(slice(body, 0, index_size));
  std::vector<Artifact> artifacts;
  for (Json& entry : index.at("artifacts")) {
    for (const char* field : kCodeFields) {
      Json& place = entry.at(field);
      place = slice(body.substr(index_size), place.at(0), place.at(1));
    }
    validate(artifacts.emplace_back(entry.get<Artifact>()));
  }
  if (artifacts.empty()) throw std::invalid_argument("it holds no kernel");
  return artifacts;
}

}  // namespace

std::string write_artifacts(std::span<const Artifact> artifacts) {
  Json entries = Json::array();
  std::string code;
  for (const Artifact& artifact : artifacts) {
    Json& entry = entries.emplace_back(artifact);
    for (const char* field : kCodeFields) {
      const auto bytes = entry[field].get<std::string>();
      entry[field] = {code.size(), bytes.size()};
      code += bytes;
    }
  }
  const std::string index =
      Json{{"artifacts", std::move(entries)}}.dump(-1, ' ', false, Json::error_handler_t::replace);

  std::string file(kMagic);
  file.resize(offset_of(kWords));
  file += index + code;
  set(file, kVersion, kFileVersion);
  set(file, kFileSize, file.size());
  set(file, kIndexSize, index.size());
  set(file, kChecksum, checksum_of(file));
  return file;
}

std::vector<Artifact> read_artifacts(std::string_view file) {
  check_header(file);
  try {
    return read_body(file.substr(offset_of(kWords)), get(file, kIndexSize));
  } catch (const Json::exception& error) {
    throw FormatError(fmt::format("the file is malformed: {}", error.what()));
  } catch (const std::invalid_argument& error) {
    throw FormatError(fmt::format("the file is malformed: {}", error.what()));
  }
}

}  // namespace ww
