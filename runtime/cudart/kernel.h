// The program's kernels and device variables, as its start-up code registers them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "runtime/cudart/abi.h"
#include "runtime/cudart/device.h"
#include "runtime/cudart/fatbin.h"
#include "runtime/cudart/memory.h"
#include "runtime/sim/module.h"

namespace ww::cudart {

// The device code of one source file, or of all those that were linked with -rdc.
struct Binary {
  Fatbin fatbin;
  std::shared_ptr<sim::Module> module;  // null if there is none
  std::set<uint64_t> variables;         // their addresses
};

class Kernel {
 public:
  Kernel(const Binary& binary, std::string_view symbol);

  const Binary& binary;
  const std::string symbol, name;

  // Set by the program.
  std::optional<int> max_dynamic_shared_bytes;
  std::optional<Dim3> cluster;
  bool allows_large_clusters = false;

  // These throw Lacking if the kernel holds an instruction that is not modelled.
  [[nodiscard]] const sim::Simulator& simulator() const;
  [[nodiscard]] FunctionAttributes attributes(const Device& device) const;
  [[nodiscard]] int ctas_per_sm(const Device& device, int threads, uint64_t dynamic_bytes) const;

  [[nodiscard]] const sim::ptx::Kernel& syntax() const;
  [[nodiscard]] std::string ptx_at(int line) const;

 private:
  mutable std::unique_ptr<sim::Simulator> simulator_;
};

// The program knows each of them by an address in its own code or data.
class Registry {
 public:
  Binary& add_binary(const void* wrapper, Memory& memory);
  void add_kernel(const Binary& binary, const void* stub, std::string_view symbol);
  void add_variable(const Binary& binary, const void* shadow, std::string_view symbol);

  Kernel& kernel(const void* stub);
  [[nodiscard]] std::span<std::byte> variable(const void* shadow) const;

  // Whether any kernel can call malloc, whose memory only the simulator knows.
  [[nodiscard]] bool uses_device_heap() const { return uses_device_heap_; }

 private:
  std::deque<Binary> binaries_;
  std::map<const void*, Kernel> kernels_;
  std::map<const void*, std::pair<sim::Module*, std::string_view>> variables_;
  bool uses_device_heap_ = false;
};

}  // namespace ww::cudart
