#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "runtime/artifact/launch.h"
#include "runtime/sim/check/flags.h"
#include "runtime/sim/check/shadow.h"
#include "runtime/sim/machine/address_map.h"
#include "runtime/sim/machine/program.h"

namespace ww::sim {

// The caller's tensors and buffers and the module's variables, in place. The checker knows them by
// addresses of the simulator's own (see address_map.h).
class GlobalMemory {
 public:
  static constexpr int kNoParameter = -2;

  struct Tensor {
    int parameter = 0;  // or kNoParameter
    std::string name;
    uint64_t address = 0;
    uint64_t bytes = 0;
    int element_bits = 8;
    bool read_early = false;
    Arrangement arrangement;
    // Its dimensions by falling stride, if they leave gaps and do not overlap.
    std::vector<Arrangement::Digit> nested;

    [[nodiscard]] int64_t place_of(uint64_t byte_address) const {
      return static_cast<int64_t>(byte_address - address) * 8 / element_bits;
    }
    [[nodiscard]] bool has_element_at(uint64_t byte_address) const;
  };

  // Tensors that overlap on the host share one.
  struct Allocation {
    const GlobalMemory* memory = nullptr;
    std::string name;
    uint64_t address = 0;
    uint64_t bytes = 0;
    std::byte* host = nullptr;
    std::vector<Tensor> tensors;
    bool has_gaps = false;
    Space space = Space::global;
    bool is_unset = false;         // a constant that nothing has given a value
    std::optional<Shadow> shadow;  // exactly if the kernel may write it

    [[nodiscard]] std::byte* host_of(uint64_t own_address) const {
      return host + (own_address - address);
    }
    [[nodiscard]] bool contains(uint64_t first, uint64_t count) const {
      return first - address <= bytes && count <= bytes - (first - address);
    }
    [[nodiscard]] bool has_element_at(uint64_t byte_address) const;

    // Of its tensors, these go by the one that the line at `site` means.
    [[nodiscard]] const Tensor& tensor_at(uint64_t byte_address, Site site) const;
    [[nodiscard]] std::string name_of(uint64_t byte_address, Site site) const;
    [[nodiscard]] std::string size_at(uint64_t byte_address, Site site) const;
  };

  // Throws std::invalid_argument if the launch's arguments do not fit the kernel's parameters.
  GlobalMemory(const Artifact& artifact, const Program& program, const Launch& launch,
               int warps_per_cta);

  // The simulator's own address for one that may be the host's, and is in or near an allocation.
  [[nodiscard]] uint64_t resolve(uint64_t address) const {
    return address < kFirstOwnAddress ? from_host(address) : address;
  }

  // The allocation nearest to one of the simulator's own addresses, which need not contain it.
  Allocation* near(uint64_t address) {
    const uint64_t index = allocation_index(address);
    return index < allocations_.size() ? &allocations_[index] : nullptr;
  }

  Flags flags;  // only the cluster whose turn it is may look

  // The cluster has ended without releasing anything, so nothing can ever be ordered after it.
  void seal(ClusterId cluster);

 private:
  Allocation& add(std::string name, std::byte* host, uint64_t bytes, uint64_t misalignment = 0);
  void add_tensors(const Artifact& artifact, const Launch& launch, int warps_per_cta);
  void add_module(const Module& module, int warps_per_cta);
  void add_shadow(Allocation& allocation, int warps_per_cta);
  // What the line at `site` calls a parameter, or null if it does not use it.
  [[nodiscard]] const std::string* name_at(Site site, int parameter) const;
  void write_parameters(const Artifact& artifact, const Program& program, const Launch& launch);
  [[nodiscard]] uint64_t from_host(uint64_t address) const;

  const SourceNames& names_;
  const Program& program_;
  std::vector<bool> sealed_;  // by cluster
  std::vector<std::byte> parameters_;
  std::array<uint32_t, 2> workspace_{};  // in which grid.sync() counts
  std::vector<Allocation> allocations_;
  std::vector<std::pair<uint64_t, size_t>> by_host_;  // their starts and indices, in order
};

}  // namespace ww::sim
