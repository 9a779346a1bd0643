#include "runtime/cudart/fatbin.h"

#include <elf.h>

#include <cstdint>
#include <cstring>

namespace ww::cudart {
namespace {

struct Wrapper {
  static constexpr int kLinked = 2;

  int magic, version;
  const char* fatbin;
  const char* const* parts;  // of a linked one, up to a null
};

struct Header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
};

struct Image {
  enum class Kind : uint16_t { ptx = 1, cubin = 2 };

  Kind kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t bytes;
};

// A record of a cubin's .nv.info.
struct Record {
  static constexpr uint8_t kSized = 4;  // the format whose value is the size of what follows
  static constexpr uint8_t kRegisterCount = 0x2F;

  uint8_t format, attribute;
  uint16_t value;
};

template <class T>
T load(const char* place, size_t index = 0) {
  T value;
  std::memcpy(&value, place + index * sizeof(T), sizeof(T));
  return value;
}

// The last, which is for the newest chip; empty if there is none.
std::string_view image_of(const char* fatbin, Image::Kind kind) {
  const auto header = load<Header>(fatbin);
  std::string_view found;
  for (uint64_t offset = 0; offset < header.bytes;) {
    const char* place = fatbin + header.header_bytes + offset;
    const auto image = load<Image>(place);
    if (image.kind == kind) found = {place + image.header_bytes, image.bytes};
    offset += image.header_bytes + image.bytes;
  }
  return found;
}

std::map<std::string_view, int> registers_in(std::string_view cubin) {
  std::map<std::string_view, int> registers;
  if (!cubin.starts_with(ELFMAG)) return registers;
  const char* const file = &cubin.front();
  const auto header = load<Elf64_Ehdr>(file);
  const auto section = [&](size_t i) { return load<Elf64_Shdr>(file + header.e_shoff, i); };
  const auto contents = [&](size_t i) { return file + section(i).sh_offset; };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr info = section(i);
    if (std::string_view(contents(header.e_shstrndx) + info.sh_name) != ".nv.info") continue;
    for (const char* next = contents(i); next < contents(i) + info.sh_size;) {
      const auto record = load<Record>(next);
      next += sizeof(record);
      if (record.attribute == Record::kRegisterCount) {
        const auto symbol = load<Elf64_Sym>(contents(info.sh_link), load<uint32_t>(next));
        registers[contents(section(info.sh_link).sh_link) + symbol.st_name] = load<int>(next, 1);
      }
      if (record.format == Record::kSized) next += record.value;
    }
  }
  return registers;
}

}  // namespace

Fatbin Fatbin::read(const void* wrapper) {
  const auto& [magic, version, fatbin, parts] = *static_cast<const Wrapper*>(wrapper);
  Fatbin result{.registers = registers_in(image_of(fatbin, Image::Kind::cubin))};
  const auto add_ptx = [&](const char* part) {
    const std::string_view padded = image_of(part, Image::Kind::ptx);
    if (padded.find(".version") < padded.find('\0'))
      result.ptx.push_back(padded.substr(0, padded.find('\0')));
  };
  if (version != Wrapper::kLinked) add_ptx(fatbin);
  for (const char* const* part = parts; version == Wrapper::kLinked && *part != nullptr; ++part)
    add_ptx(*part);
  return result;
}

}  // namespace ww::cudart
