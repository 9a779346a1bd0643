#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "runtime/sim/isa/decoder.h"
#include "runtime/sim/machine/warp_access.h"

namespace ww::sim {

// The registers of a load, store or atomic, seen as the bytes that they are in memory.
class VectorOperand {
 public:
  static constexpr int kMaxBytes = 32;
  using Bytes = std::array<std::byte, kMaxBytes>;

  static VectorOperand source(Decoder& d, const Type& type, int count) {
    return {d, type, d.sources(type, count, Decoder::Width::fitting)};
  }
  static VectorOperand result(Decoder& d, const Type& type, int count) {
    return {d, type, d.results(type, count, Decoder::Width::fitting)};
  }

  [[nodiscard]] int bytes() const { return part_.bytes() * static_cast<int>(parts_.size()); }
  [[nodiscard]] Span span(bool written) const {
    return {static_cast<uint64_t>(bytes()), static_cast<uint64_t>(bytes()), written};
  }

  [[nodiscard]] Bytes get(const Registers& registers, int lane) const {
    Bytes result{};
    std::byte* at = result.data();
    for (const Operand part : parts_) {
      const uint64_t value = registers.get(part, lane);
      copy_part(at, &value);
      at += part_.bytes();
    }
    return result;
  }

  void set(Registers& registers, int lane, const std::byte* from) const {
    for (const Operand part : parts_) {
      uint64_t value = 0;
      copy_part(&value, from);
      registers.set(part, lane, extend(value, part_));
      from += part_.bytes();
    }
  }

  void require_defined(Warp& warp, Lanes lanes) const {
    if (!warp.marks.reads_undefined()) return;
    for (size_t i = 0; i < parts_.size(); ++i)
      warp.marks.require_defined(warp, marked(i), lanes, "stored", part_.bits);
  }

  // The same, but for what the memory of a weak store can keep track of.
  void require_defined(Warp& warp, WarpAccess& access) const {
    if (!warp.marks.reads_undefined()) return;
    const uint32_t bytes = part_.bytes();
    for (uint32_t i = 0; i < parts_.size(); ++i) {
      Lanes lost = 0;
      for (int lane : Each(access.beyond_thread() & warp.marks.undefined_in(marked(i))))
        if (!access.keeps_undefined(lane, i * bytes, bytes,
                                    warp.marks.undefined_in(marked(i), lane)))
          lost |= lane_bit(lane);
      warp.marks.require_defined(warp, marked(i), lost, "stored", part_.bits);
    }
  }

  // Carry what is undefined to and from a lane's local memory.
  void store_marks(Warp& warp, int lane, uint64_t address) const {
    for (size_t i = 0; i < parts_.size(); ++i, address += part_.bytes())
      warp.local_memory.mark(lane, address, part_.bytes(),
                             warp.marks.undefined_in(marked(i), lane));
  }
  void load_marks(Warp& warp, int lane, uint64_t address) const {
    for (size_t i = 0; i < parts_.size(); ++i, address += part_.bytes())
      if (const Undefined undefined = warp.local_memory.undefined(lane, address, part_.bytes()))
        warp.marks.taint(marked(i), lane, undefined);
  }
  void load_marks(Warp& warp, int lane, const WarpAccess& access) const {
    const uint32_t bytes = part_.bytes();
    for (uint32_t i = 0; i < parts_.size(); ++i)
      if (const Undefined undefined = access.unwritten(lane, i * bytes, bytes))
        warp.marks.taint(marked(i), lane, {extend(undefined.bits, part_), undefined.origin});
  }

 private:
  VectorOperand(Decoder& d, const Type& type, std::vector<Operand> parts)
      : part_(type), parts_(std::move(parts)), is_128_bits_(type.bits == 128) {
    if (type.is_predicate() || bytes() > kMaxBytes || (is_128_bits_ && parts_.size() > 1))
      d.fail_unmodelled(type);
    if (!is_128_bits_) return;
    part_ = kB64;
    parts_.push_back(parts_[0].upper_half());
  }

  // A 128-bit register has one mark.
  [[nodiscard]] Operand marked(size_t part) const { return parts_[is_128_bits_ ? 0 : part]; }

  // With sizes that the host compiler knows, each copy is one instruction.
  void copy_part(void* to, const void* from) const {
    switch (part_.bits) {
      case 8: std::memcpy(to, from, 1); break;
      case 16: std::memcpy(to, from, 2); break;
      case 32: std::memcpy(to, from, 4); break;
      default: std::memcpy(to, from, 8);
    }
  }

  Type part_;
  std::vector<Operand> parts_;
  bool is_128_bits_;
};

}  // namespace ww::sim
