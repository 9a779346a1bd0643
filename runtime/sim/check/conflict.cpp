#include "runtime/sim/check/conflict.h"

#include "runtime/sim/message.h"

namespace ww::sim {
namespace {

std::string_view action_of(const Access& access) {
  switch (access.path) {
    case Path::thread:
      if (access.reads && access.writes) return "updates it atomically";
      return access.writes ? "writes it" : "reads it";
    case Path::barrier: return "initialises a barrier there";
    case Path::cp_async: return access.writes ? "writes it by cp.async" : "reads it by cp.async";
    case Path::remote_store: return "writes it by an asynchronous store";
    case Path::bulk_load:
    case Path::bulk_store: return access.writes ? "writes it by TMA" : "reads it by TMA";
    case Path::launch_reply: return "has a try_cancel reply written to it";
    case Path::wgmma: return "reads it by wgmma";
    case Path::mma_operand: return "reads it by tcgen05.mma";
    case Path::mma_accumulator:
      return access.reads ? "accumulates onto it by tcgen05.mma" : "writes it by tcgen05.mma";
    case Path::tmem_copy:
      return access.writes ? "writes it by tcgen05.cp" : "reads it by tcgen05.cp";
    case Path::tmem_load: return "reads it by tcgen05.ld";
    case Path::tmem_store: return "writes it by tcgen05.st";
    case Path::tmem_free: return "frees it";
  }
  return {};
}

Mention mention(const Access& access, uint64_t address) {
  Witness who = access.who;
  who.lanes = access.lanes_at(static_cast<int>(address % kLineCells));
  return {who, std::string(action_of(access)), access.writes ? Touch::write : Touch::read};
}

// How the later access should have learned that the earlier one is over.
std::string ordering_fix(const Access& earlier, const Access& later) {
  if (earlier.who.cluster != later.who.cluster)
    return "give each CTA its own elements, use atomics, or order the two with a release and an "
           "acquire at GPU scope";
  switch (earlier.path) {
    case Path::cp_async:
      return "wait for the copy with cp.async.wait_group, then synchronise with the other threads";
    case Path::remote_store:
    case Path::launch_reply:
    case Path::bulk_load:
      return "wait on the copy's barrier first; if you do, check the wait's stage and phase, and "
             "that expect_tx counts every byte";
    case Path::bulk_store:
      return "the thread that issued the store must commit it and wait for it with "
             "cp.async.bulk.wait_group, then synchronise with the others";
    case Path::wgmma:
      return "release the buffer only after the wgmma.wait_group that retires this MMA, and wait "
             "for that release before refilling it";
    case Path::mma_operand:
    case Path::mma_accumulator:
    case Path::tmem_copy:
      if (!earlier.writes)
        return "release the buffer with a tcgen05.commit, not a plain arrival, from the same "
               "thread that issued the operation, and wait for that release before refilling it";
      return "wait for a tcgen05.commit that follows the operation, from the same thread and not "
             "its whole warp: another thread's commit signals at once. If the operation came too "
             "soon instead, the count of the barrier that frees the buffer may be too low";
    case Path::tmem_load:
      return "finish the load with tcgen05.wait::ld, then signal, and wait for that signal first";
    case Path::tmem_store:
      return "finish the store with tcgen05.wait::st, then signal, and wait for that signal first";
    default:
      if (later.shares_volatile_data_with(earlier))
        return "put a barrier between the two: volatile orders nothing between threads";
      if (earlier.scope != Scope::none && later.scope != Scope::none)
        return "widen the scope of both, so that each includes the other thread";
      if (earlier.has_warp_of(later))
        return "lanes of one warp are not ordered by themselves: put a warp sync between the two";
      return "put a barrier between the two; if there is one, check its arrival count and phase, "
             "that the warp syncs before one lane arrives for it, and that a relaxed one has "
             "fences "
             "that cover this memory";
  }
}

// No sync mends two writes that were never meant for one place.
std::string race_fix(const Access& earlier, const Access& later,
                     const std::vector<std::string>& names) {
  const bool both_write = earlier.writes && later.writes;
  if (both_write && names.size() > 1)
    return message(
        "the buffer's layout puts {} and {} in one place: give each element a place of its own",
        names[0], names[1]);
  const auto is_plain = [](const Access& access) {
    return access.path == Path::thread && access.scope == Scope::none;
  };
  const bool is_one_store = both_write && is_plain(earlier) && is_plain(later) &&
                            earlier.who.site == later.who.site &&
                            earlier.who.cluster == later.who.cluster;
  if (!is_one_store) return ordering_fix(earlier, later);
  return "two threads store to one place from the same line, so check its index and layout. If "
         "they are meant to take turns: " +
         ordering_fix(earlier, later);
}

}  // namespace

Report explain_unwritten(const std::string& place, Mention reader,
                         const std::optional<Witness>& storer) {
  if (storer)
    return {Rule::unwritten_memory,
            message("{} is read, but holds a value that was never written", place),
            {std::move(reader), {*storer, "stored that value there", Touch::write}},
            {},
            "give what is stored a value first, on every path and in every element; if it was "
            "loaded from shared or tensor memory, wait for whatever is meant to write that"};
  return {Rule::unwritten_memory,
          message("{} is read, but nothing has written it", place),
          {std::move(reader)},
          {},
          "write it first; if another thread or a copy is meant to, wait for that, on a barrier "
          "that nothing else can complete"};
}

Report explain(const Conflict& conflict, const Access& later, const NamesAt& names_at) {
  const std::vector<std::string> names = names_at(later.who.site);
  const std::string& place = names.front();
  if (!conflict.earlier || conflict.rule == Rule::unwritten_memory) {
    Report report =
        explain_unwritten(place, mention(later, conflict.address),
                          conflict.earlier ? std::optional(conflict.earlier->who) : std::nullopt);
    if (later.path == Path::mma_accumulator)
      report.fix = "the first MMA of a tile must not accumulate";
    return report;
  }
  const Access& earlier = *conflict.earlier;
  Report report{.rule = conflict.rule,
                .mentions = {mention(later, conflict.address), mention(earlier, conflict.address)}};
  if (const std::string other = names_at(earlier.who.site).front(); other != place)
    report.notes.push_back(message("{} is the same memory as {}", place, other));
  switch (conflict.rule) {
    case Rule::missing_proxy_fence:
      report.message =
          message("{} passes from a thread's write to the async proxy unfenced", place);
      report.fix =
          "execute fence.proxy.async in each writing thread, between its write and the barrier";
      break;
    case Rule::cp_async_proxy_fence:
      report.message = message("{} passes from cp.async to the async proxy unfenced", place);
      report.fix = "execute fence.proxy.async after waiting for the copy";
      break;
    case Rule::reuse_proxy_fence:
      report.message =
          message("the async proxy overwrites {}, unfenced from a thread's use of it", place);
      report.fix = "execute fence.proxy.async after the last use, before releasing the buffer";
      break;
    case Rule::tcgen05_fence:
      report.message = message("{} passes between warps without the tcgen05 fences", place);
      report.fix =
          "put tcgen05.fence::before_thread_sync before the signal (a commit includes it), "
          "and tcgen05.fence::after_thread_sync after the wait";
      break;
    case Rule::barrier_overwritten:
      report.message = message("{} is a live mbarrier, but is accessed as data", place);
      report.fix =
          "keep buffers and barriers apart, or call mbarrier.inval before reusing the word";
      break;
    case Rule::missing_acquire:
      report.message =
          message("{} passes to the CTA that finishes last, which acquires nothing", place);
      report.fix = "put a fence, such as __threadfence(), after the atomic as well as before it";
      break;
    case Rule::warp_lockstep:
      report.message = message("{} passes between lanes as if a warp ran in lockstep", place);
      report.fix = "put a warp sync between the two: since Volta, volatile is not enough";
      break;
    case Rule::tmem_in_use:
      report.message = message("{} is freed while it may be in use", place);
      report.fix = kFreeTensorMemoryLast;
      break;
    default:
      report.message = message("race on {}: nothing orders this {} after the {}", place,
                               later.writes ? "write" : "read", earlier.writes ? "write" : "read");
      report.fix = conflict.is_unacquired
                       ? "a relaxed wait shows that the copy is over, but not what it wrote: wait "
                         "with acquire, or follow the wait with an acquire fence"
                       : race_fix(earlier, later, names);
  }
  return report;
}

}  // namespace ww::sim
