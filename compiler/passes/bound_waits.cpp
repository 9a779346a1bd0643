// Puts a bounded poll before each wait on a barrier, so that a hang becomes a report and a trap.
//
// A thread that has polled for the limit writes to the log, and traps at twice the limit, by when
// the others have written too. log[probe, warp] holds the CTA's index plus one, above 16 bits that
// say what it waits for: twice an mbarrier's index plus the parity, or a named barrier's id.
//
// A CTA's hardware barriers cannot be polled, so their arrivals are also counted in shared memory.
// A cluster's barrier needs no bound: whoever keeps it waiting is held up at one of the others.
#include "compiler/ir/buffer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/instruments.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

// A barrier's count has the threads that have arrived below this, and its completions above.
constexpr int kCompletion = 1 << 16;

struct Arrival {
  Expr id;
  Expr threads;
};

class Watchdog {
 public:
  Watchdog(Kernel kernel, const Target& target, int microseconds)
      : result_(std::move(kernel)),
        limit_(microseconds),
        can_relax_(target.has(Feature::mbarrier_waits)) {
    int64_t waits = 0;
    walk(result_.kernel.body, [&](const Stmt& stmt) {
      if (stmt.as<Call>() && awaited_barrier(*stmt.as<Call>())) ++waits;
    });
    log_ = result_.add_log({std::max<int64_t>(waits, 1), result_.warps()});
  }

  Instrumented watch() && {
    Kernel& kernel = result_.kernel;
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt, Block& out) {
      code_.location = stmt->location;
      if (const auto* call = stmt.as<Call>()) precede(*call);
      append(out, code_.close());
      out.push_back(stmt);
    });
    if (counts_) set_up_counts();
    return std::move(result_);
  }

 private:
  std::optional<Arrival> arrival_of(const Call& call) const {
    const std::string_view name = call.instruction->name;
    if (name == "cuda.cta_sync")
      return Arrival{integer(0), integer(result_.warps() * kWarpThreads)};
    if (name == "cuda.warpgroup_sync") {
      return Arrival{*argument<Expr>(call, "id"), integer(kWarpgroupThreads)};
    }
    if (!name.starts_with("ptx.bar.")) return std::nullopt;
    return Arrival{*argument<Expr>(call, "id"), *argument<Expr>(call, "threads")};
  }

  void precede(const Call& call) {
    if (const auto arrival = arrival_of(call)) return count(call, *arrival);
    if (call.instruction->name != "ptx.mbarrier.try_wait") return;
    const Expr& barrier = *argument<Expr>(call, "bar");
    const Expr& parity = *argument<Expr>(call, "phase");
    const auto* element = barrier.as<Address>();
    const bool has_index = element != nullptr && element->indices.size() == 1;
    const Expr index = has_index ? cast(kUInt32, element->indices[0]) : integer(0);
    poll(call, has_index ? "mbarriers" : "mbarrier", index * 2 + parity, [&] {
      return ask(fmt::format("mbarrier.test_wait.parity{}.shared::cta.b64 %0, [%1], %2;",
                             can_relax_ ? ".relaxed.cta" : ""),
                 {barrier, parity}, kBool);
    });
  }

  void count(const Call& call, const Arrival& arrival) {
    if (!counts_) {
      counts_ = make_buffer({"arrivals", kUInt32, Space::shared, {integer(kNamedBarriers + 1)}});
    }
    const Expr word = address(counts_, {arrival.id % kNamedBarriers});
    const Expr threads = cast(kUInt32, arrival.threads);
    const Expr live = code_.call("ptx.ballot_sync", {{constant(kUInt32, -1), boolean(true)}});
    const Expr lane = special(Special::thread_rank) % kWarpThreads;
    const Expr is_first_live = (live & ((constant(kUInt32, 1) << lane) - 1)) < 1;
    code_.when(is_first_live, [&] {
      const auto add = [&](const Expr& n) { return code_.call("ptx.atom", {{"add", word, n}}); };
      const Expr before = add(constant(kUInt32, kWarpThreads));
      code_.when(apply(Op::equal, {before % kCompletion + kWarpThreads, threads}),
                 [&] { add(constant(kUInt32, kCompletion) - threads); });
      if (!awaited_barrier(call)) return;
      poll(call, call.instruction->issuer == Scope::cta ? "cta" : "named", arrival.id, [&] {
        // Barrier 0 does not wait for threads that have exited, so the count no longer tells.
        const Expr is_excused = (arrival.id < 1) & truth(read(exit_flag()));
        return is_excused | truth((read(word) ^ before) / kCompletion);
      });
    });
  }

  void poll(const Call& call, std::string kind, const Expr& detail,
            const std::function<Expr()>& is_over) {
    const int64_t probe =
        result_.add_probe(*awaited_barrier(call), std::move(kind), code_.location);
    const Buffer counter = code_.allocate(make_scalar("polls", kInt32));
    const Expr polls = load(counter, {integer(0)});
    code_.store(counter, {integer(0)}, integer(0));
    code_.open();
    code_.when(is_over(), [&] { code_.emit(Jump::break_loop); });
    code_.store(counter, {integer(0)}, polls + 1);
    code_.when(apply(Op::equal, {polls, integer(limit_)}), [&] {
      const Expr entry = address(log_, {integer(probe), special(Special::warp_rank)});
      const Expr report = (result_.cta() + 1) << 16 | cast(kInt64, detail & 0xFFFF);
      run("st.relaxed.sys.global.u64 [%0], %1; fence.acq_rel.sys;", {entry, report});
    });
    code_.emit(Assert{polls < int64_t{2} * limit_, ""});
    run("nanosleep.u32 1000;", {});
    Block body = code_.close();
    code_.emit(While{boolean(true), std::move(body)});
  }

  void set_up_counts() {
    Kernel& kernel = result_.kernel;
    code_.location = kernel.location;
    run("st.relaxed.cta.shared.u32 [%0], 1;", {exit_flag()});
    result_.before_every_exit(code_.close());

    code_.allocate(counts_);
    code_.when(special(Special::thread_rank) < 1, [&] {
      code_.loop("i", integer(0), counts_->shape[0],
                 [&](const Expr& i) { code_.store(counts_, {i}, integer(0)); });
    });
    code_.call("cuda.cta_sync");
    code_.emit_all(kernel.body);
    kernel.body = code_.close();
  }

  Expr exit_flag() const { return address(counts_, {integer(kNamedBarriers)}); }
  Expr read(const Expr& word) {
    return ask("ld.relaxed.cta.shared.u32 %0, [%1];", {word}, kUInt32);
  }
  void run(const std::string& ptx, Exprs values) {
    code_.call(kInlinePtx, {{ptx, std::move(values)}});
  }
  Expr ask(const std::string& ptx, Exprs values, Type result) {
    return code_.call(kInlinePtx, {{ptx, std::move(values), to_string(result)}});
  }

  Instrumented result_;
  int limit_;  // in polls, each of which sleeps for about a microsecond
  bool can_relax_;
  Buffer log_;
  Buffer counts_;
  Builder code_;
};

}  // namespace

Instrumented bound_waits(const Kernel& kernel, const Target& target, int microseconds) {
  // Tile operations bring barriers of their own.
  return Watchdog(lower_through("check_collectives", kernel, target), target, microseconds).watch();
}

}  // namespace ww::compiler
