// PTX that has been loaded: its text, read once, and the memory that outlives a launch.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "runtime/sim/ptx/syntax.h"

namespace ww::sim {

class Module {
 public:
  // Of a .global or .const variable. Its address on the host is its address in a kernel.
  struct Storage {
    const ptx::Variable* variable;
    std::span<std::byte> bytes;
  };

  // Throws PtxError, unless the fault lies within one kernel or function.
  explicit Module(std::string ptx);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const ptx::Module& syntax() const { return syntax_; }

  // For the host: a __device__ or __constant__ variable, by its name in the PTX.
  std::optional<std::span<std::byte>> variable(std::string_view name);

  // For kernels.
  [[nodiscard]] const std::vector<Storage>& storage() const { return storage_; }
  [[nodiscard]] uint64_t address_of(const ptx::Variable& variable) const;
  // Of a variable outside any function, or of a function.
  [[nodiscard]] std::optional<uint64_t> address_of(std::string_view name) const;
  // Whether it is a constant with no initial value, for which the host has never asked.
  [[nodiscard]] bool is_unset(const ptx::Variable& variable) const;

  // For a kernel's malloc and free. A block is never given out again, so that its two owners cannot
  // seem to race.
  [[nodiscard]] std::span<std::byte> heap() const { return heap_; }
  uint64_t allocate(uint64_t bytes);  // 0 if there is no room
  bool release(uint64_t address);     // false unless it is allocated

 private:
  void lay_out();
  void initialize(const Storage& storage) const;

  const std::string text_;
  const ptx::Module syntax_;
  std::unique_ptr<void, decltype(&std::free)> memory_{nullptr, &std::free};
  std::vector<Storage> storage_;
  std::map<const ptx::Variable*, size_t> places_;  // in storage_
  std::map<std::string_view, size_t> named_;       // in storage_
  std::map<const ptx::Function*, uint64_t> functions_;
  std::span<std::byte> heap_;

  mutable std::mutex mutex_;  // for the rest
  std::set<const ptx::Variable*> given_to_host_;
  uint64_t heap_used_ = 0;
  std::set<uint64_t> heap_blocks_;
};

}  // namespace ww::sim
