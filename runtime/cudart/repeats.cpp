#include "runtime/cudart/repeats.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <ranges>

namespace ww::cudart {
namespace {

constexpr size_t kRemembered = 64;
// About as many bytes can be hashed while one instruction is simulated.
constexpr uint64_t kBytesPerInstruction = 1000;

class Hasher {
 public:
  Hasher() { XXH3_128bits_reset(&state_); }

  void add_bytes(std::span<const std::byte> bytes) {
    XXH3_128bits_update(&state_, bytes.data(), bytes.size());
  }
  void add(const auto&... values) { (add_bytes(std::as_bytes(std::span(&values, 1))), ...); }

  std::pair<uint64_t, uint64_t> digest() {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return {hash.low64, hash.high64};
  }

 private:
  XXH3_state_t state_{};
};

auto digest_of(const Kernel& kernel, const sim::RawLaunch& launch) {
  Hasher hasher;
  hasher.add(address_of(&kernel), launch.grid, launch.block, launch.cluster, launch.shared_bytes,
             launch.cooperative);
  for (const auto& argument : launch.arguments) hasher.add_bytes(argument);
  return hasher.digest();
}

auto digest_of(const Memory& memory) {
  Hasher hasher;
  for (const auto& [address, allocation] : memory.live()) {
    hasher.add(address, allocation.bytes.size());
    hasher.add_bytes(allocation.bytes);
  }
  return hasher.digest();
}

uint64_t size_of(const Memory& memory) {
  uint64_t bytes = 0;
  for (const Allocation& each : std::views::values(memory.live())) bytes += each.bytes.size();
  return bytes;
}

}  // namespace

Repeats::Outcome Repeats::run(const Kernel& kernel, const sim::RawLaunch& launch,
                              const Memory& memory, const std::function<Outcome()>& simulate) {
  const Digest key = digest_of(kernel, launch);
  const auto known = std::ranges::find(recent_, key, &Entry::launch);
  if (known == recent_.end()) {
    Outcome outcome = simulate();
    if (recent_.size() == kRemembered) recent_.pop_front();
    recent_.push_back({key, outcome->counters.instructions});
    return outcome;
  }
  if (known->instructions * kBytesPerInstruction < size_of(memory)) return simulate();

  const Digest before = digest_of(memory);
  if (known->outcome && known->memory == before) return known->outcome;
  Outcome outcome = simulate();
  if (digest_of(memory) == before) *known = {key, known->instructions, before, outcome};
  return outcome;
}

}  // namespace ww::cudart
