#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/artifact/launch.h"
#include "runtime/sim/check/shadow.h"
#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/machine/program.h"

namespace ww::sim {

// The caller's tensors, in place, but at addresses of the simulator's own (see address_map.h).
class GlobalMemory {
 public:
  // Tensors that overlap on the host share one.
  struct Allocation {
    std::string name;
    uint64_t address = 0;
    uint64_t bytes = 0;
    std::byte* host = nullptr;
    int element_bits = 8;
    Arrangement arrangement;
    std::optional<Shadow> shadow;  // exactly if the kernel may write it

    [[nodiscard]] bool contains(uint64_t first, uint64_t count) const {
      return first - address <= bytes && count <= bytes - (first - address);
    }
    [[nodiscard]] std::string name_of(uint64_t byte_address) const;
  };

  // Throws std::invalid_argument if the launch's arguments do not fit the kernel's parameters.
  GlobalMemory(const Artifact& artifact, const Program& program, const Launch& launch,
               int warps_per_cta);

  // The allocation nearest to an address, which need not contain it.
  Allocation* near(uint64_t address) {
    const uint64_t index = allocation_index(address);
    return index < allocations_.size() ? &allocations_[index] : nullptr;
  }

  // By the address of the flag that carries them. Only the cluster whose turn it is may look.
  std::map<uint64_t, Clock> releases;

 private:
  Allocation& add(std::string name, std::byte* host, uint64_t bytes, uint64_t misalignment = 0);
  void add_tensors(const Artifact& artifact, const Launch& launch, int warps_per_cta);
  void write_parameters(const Artifact& artifact, const Program& program, const Launch& launch);
  [[nodiscard]] uint64_t from_host(uint64_t address) const;

  std::vector<std::byte> parameters_, constants_, variables_;
  std::vector<Allocation> allocations_;
};

}  // namespace ww::sim
