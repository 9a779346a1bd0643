// Rewrites that make a kernel tell the host what it did. Each adds a last parameter, a log of
// uint64 that must start as zeros, and gives a kernel that is then compiled like any other.
#pragma once

#include "compiler/ir/stmt.h"
#include "compiler/target/target.h"

namespace ww::compiler {

// A place in the kernel that writes to the log, which knows it by its index.
struct Probe {
  std::string name;
  std::string kind;
  Location location;
};

struct Instrumented {
  Kernel kernel;
  Shape log_shape;
  std::vector<Probe> probes;
  std::vector<RoleWarps> roles;

  explicit Instrumented(Kernel original);
  Buffer add_log(Shape shape);
  int64_t add_probe(std::string name, std::string kind, const Location& location);

  int warps() const { return (kernel.threads() + kWarpThreads - 1) / kWarpThreads; }
  // The CTA's linear index in the grid, as an int64.
  Expr cta() const;
  // Runs `last` wherever a thread ends.
  void before_every_exit(const Block& last);
};

constexpr std::string_view kProfileEvent = "cuda.profile_event";

// The barrier that `call` waits on, as its author knows it; nothing if it waits on none.
std::optional<std::string> awaited_barrier(const Call& call);

Instrumented record_events(const Kernel& kernel, const Target& target, int ctas, int events,
                           bool with_waits);
Instrumented bound_waits(const Kernel& kernel, const Target& target, int microseconds);

}  // namespace ww::compiler
