#pragma once

#include <cstdint>

namespace ww::sim {

// Work done, by one source line or by a whole launch. These are counts, and predict no time.
struct Counters {
  uint64_t instructions = 0;  // one for each warp, or each diverged part of one
  uint64_t global_bytes_read = 0;
  uint64_t global_bytes_written = 0;
  uint64_t global_sectors = 0;  // 32-byte sectors, counted once for each instruction
  uint64_t shared_bytes_read = 0;
  uint64_t shared_bytes_written = 0;
  uint64_t bank_conflicts = 0;  // passes over shared memory beyond the fewest possible
  uint64_t tensor_core_flops = 0;

  Counters& operator+=(const Counters& other) {
    instructions += other.instructions;
    global_bytes_read += other.global_bytes_read;
    global_bytes_written += other.global_bytes_written;
    global_sectors += other.global_sectors;
    shared_bytes_read += other.shared_bytes_read;
    shared_bytes_written += other.shared_bytes_written;
    bank_conflicts += other.bank_conflicts;
    tensor_core_flops += other.tensor_core_flops;
    return *this;
  }
};

}  // namespace ww::sim
