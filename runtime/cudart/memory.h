// The memory that kernels can reach. All of it is the host's, so an address means the same on both
// sides. What is allocated lies far apart and is never reused, so that a stray or stale pointer
// leads to no other allocation.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/cudart/abi.h"
#include "runtime/cudart/reporter.h"

namespace ww::cudart {

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

struct Allocation {
  enum class Kind : uint8_t { device, managed, pinned, registered, variable };

  Kind kind = Kind::device;
  std::span<std::byte> bytes;
  std::string name;
  Call made;  // nothing, for a variable
  Call freed;

  [[nodiscard]] uint64_t address() const { return address_of(bytes.data()); }
  [[nodiscard]] bool is_on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
};

class Memory {
 public:
  using Kind = Allocation::Kind;

  // The host's own code faults on device memory, as it would beside a GPU. It is open while one of
  // these exists.
  class Opening {
   public:
    explicit Opening(const Memory& memory);
    ~Opening();
    Opening(const Opening&) = delete;
    Opening& operator=(const Opening&) = delete;

   private:
    const Memory& memory_;
  };

  // Null for no bytes.
  void* allocate(Kind kind, uint64_t bytes, const Call& call);
  void register_host(std::span<std::byte> bytes, const Call& call);
  void add_variable(std::string name, std::span<std::byte> bytes);

  // The allocation that starts at `pointer`, which must be of one of the kinds.
  const Allocation& starting_at(const void* pointer, std::initializer_list<Kind> kinds) const;
  void release(const Allocation& allocation, const Call& call);
  void release_all(const Call& call);

  // Null for the host's pageable memory.
  [[nodiscard]] const Allocation* holding(uint64_t address) const;
  // The same, but refuses bytes that leave their allocation, or lie between allocations.
  const Allocation* holding_all(const void* first, uint64_t bytes, std::string_view side) const;

  [[nodiscard]] const std::map<uint64_t, Allocation>& live() const { return live_; }
  [[nodiscard]] const std::deque<Allocation>& lately_freed() const { return freed_; }
  [[nodiscard]] uint64_t free_bytes() const;

  // The calls that made and freed each allocation which `text` names.
  [[nodiscard]] std::vector<Party> origins(std::string_view text) const;

 private:
  // Reserved addresses, given out from the lowest up.
  struct Arena {
    Arena();
    [[nodiscard]] bool holds(uint64_t address) const { return address - address_of(base) < used; }

    std::byte* base;
    uint64_t used = 0;
  };

  void add(Kind kind, std::span<std::byte> bytes, const Call& call);
  [[nodiscard]] const Allocation* freed_at(uint64_t address) const;

  Arena device_, shared_with_host_;
  std::map<uint64_t, Allocation> live_;
  std::deque<Allocation> freed_;
  uint64_t used_bytes_ = 0;
  int count_ = 0;
};

}  // namespace ww::cudart
