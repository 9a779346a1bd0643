// Turns profile events into time stamps or, in an ordinary build, into nothing.
//
// The log has a row for each warp of the first `ctas` CTAs, which the warp's elected lane writes:
//
//   nanoseconds and cycles at its start; the same at its end; its SM; its number of events;
//   and, for as many events as fit, the probe's index above the low 32 bits of the cycle count.
#include "compiler/ir/buffer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/walk.h"
#include "compiler/passes/instruments.h"
#include "compiler/passes/passes.h"
#include "compiler/target/instruction.h"

namespace ww::compiler {
namespace {

enum Header : uint8_t { kStart = 0, kEnd = 2, kSm = 4, kCount, kFirstEvent };

bool is_event(const Stmt& stmt) {
  return stmt.as<Call>() && stmt.as<Call>()->instruction->name == kProfileEvent;
}

class Recorder {
 public:
  Recorder(const Kernel& kernel, int ctas, int events, bool with_waits)
      : result_(kernel),
        log_(result_.add_log({ctas, result_.warps(), kFirstEvent + int64_t{events}})),
        events_(events),
        with_waits_(with_waits) {}

  Instrumented record(const Target& target) && {
    Kernel& kernel = result_.kernel;
    code_.location = kernel.location;
    // A role's single thread is usually the elected one.
    const Expr is_chosen = target.has(Feature::election)
                               ? code_.call("ptx.elect_sync")
                               : special(Special::thread_rank) % kWarpThreads < 1;
    cta_ = code_.let("cta", result_.cta());
    const Expr records = code_.let("records", is_chosen & (cta_ < log_->shape[0]));
    room_ = code_.let("room", select(records, integer(events_), integer(0)));
    code_.store(code_.allocate(count_), {integer(0)}, integer(0));
    code_.when(records, [&] {
      write(kSm, read_register("smid", kUInt32));
      write_clocks(kStart);
    });
    Block body = code_.close();
    append(body, rewrite(kernel.body, [&](const Stmt& stmt, Block& out) {
             code_.location = stmt->location;
             instrument(stmt);
             append(out, code_.close());
           }));
    kernel.body = std::move(body);

    code_.location = kernel.location;
    code_.when(records, [&] {
      write_clocks(kEnd);
      write(kCount, count());
    });
    result_.before_every_exit(code_.close());
    return std::move(result_);
  }

 private:
  Expr count() const { return load(count_, {integer(0)}); }
  Exprs place(const Expr& word) const { return {cta_, special(Special::warp_rank), word}; }
  void write(int word, const Expr& value) { code_.store(log_, place(integer(word)), value); }

  Expr read_register(std::string_view name, Type type) {
    return code_.call(kInlinePtx, {{fmt::format("mov.u{} %0, %{};", type.bits(), name), Exprs{},
                                    to_string(type), boolean(true)}});
  }

  void write_clocks(int word) {
    write(word, read_register("globaltimer", kUInt64));
    write(word + 1, read_register("clock64", kUInt64));
  }

  void instrument(const Stmt& stmt) {
    const auto* call = stmt.as<Call>();
    if (is_event(stmt)) {
      return stamp(*argument<std::string>(*call, "name"), *argument<std::string>(*call, "kind"));
    }
    const auto barrier = call != nullptr && with_waits_ ? awaited_barrier(*call) : std::nullopt;
    if (barrier) stamp("wait: " + *barrier, "begin");
    code_.emit_all({stmt});
    if (barrier) stamp("wait: " + *barrier, "end");
  }

  // The store is predicated, since a branch would part the warp and reshape the loops under study.
  void stamp(const std::string& name, const std::string& kind) {
    const std::string text = fmt::format(
        "{{ .reg .b32 now, probe; .reg .pred fits; mov.u32 now, %clock; mov.u32 probe, {}; "
        "setp.lt.u32 fits, %1, %2; @fits st.global.v2.u32 [%0], {{now, probe}}; }}",
        result_.add_probe(name, kind, code_.location));
    code_.call(kInlinePtx,
               {{text, Exprs{address(log_, place(count() + kFirstEvent)), count(), room_}}});
    code_.store(count_, {integer(0)}, count() + 1);
  }

  Instrumented result_;
  Buffer log_;
  int events_;
  bool with_waits_;
  Builder code_;
  Buffer count_ = make_scalar("events", kInt32);
  Expr cta_;
  Expr room_;  // for events; none in the threads that do not record
};

}  // namespace

Instrumented record_events(const Kernel& kernel, const Target& target, int ctas, int events,
                           bool with_waits) {
  return Recorder(kernel, ctas, events, with_waits).record(target);
}

void erase_events(Kernel& kernel, const Target& /*target*/) {
  kernel.body = rewrite(kernel.body, [](const Stmt& stmt, Block& out) {
    if (!is_event(stmt)) out.push_back(stmt);
  });
}

}  // namespace ww::compiler
