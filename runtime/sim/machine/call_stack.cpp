#include "runtime/sim/machine/call_stack.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {
namespace {

constexpr size_t kDeepest = 1024;

// Arguments or results on their way, as words of up to eight bytes.
class Parcel {
 public:
  Parcel(Warp& warp, int lane, const std::vector<Passed>& from) : warp_(warp), lane_(lane) {
    for_each_word(from, [&](const std::optional<Operand>& operand, uint32_t at, uint32_t bytes) {
      Word& word = words_.emplace_back();
      if (operand) {
        word.value = warp.registers.value(*operand, lane);
        if (warp.checking()) word.undefined = warp.marks.undefined_in(*operand, lane);
      } else {
        std::memcpy(&word.value, warp.local_memory.at(lane, at), bytes);
        word.undefined = warp.local_memory.undefined(lane, at, bytes);
      }
    });
  }

  void deliver(const std::vector<Passed>& to) const {
    auto word = words_.begin();
    for_each_word(to, [&](const std::optional<Operand>& operand, uint32_t at, uint32_t bytes) {
      if (operand) {
        warp_.registers.set_value(*operand, lane_, word->value);
        if (warp_.checking()) warp_.marks.set(*operand, lane_, word->undefined);
      } else {
        std::memcpy(warp_.local_memory.at(lane_, at), &word->value, bytes);
        warp_.local_memory.mark(lane_, at, bytes, word->undefined);
      }
      ++word;
    });
  }

 private:
  struct Word {
    uint64_t value = 0;
    Undefined undefined;
  };

  template <class Visit>
  void for_each_word(const std::vector<Passed>& places, Visit visit) const {
    const uint32_t base = warp_.registers.word(warp_.cluster.grid.program.frame_base, lane_);
    for (const auto& [operand, offset, bytes] : places)
      for (uint32_t done = 0; done < bytes; done += 8)
        visit(operand, base + offset + done, std::min(bytes - done, 8U));
  }

  Warp& warp_;
  int lane_;
  std::vector<Word> words_;
};

// A narrow value may travel in a wider place.
bool fit(const std::vector<Passed>& given, const std::vector<Passed>& taken) {
  return std::ranges::equal(given, taken, [](const Passed& a, const Passed& b) {
    return a.bytes == b.bytes || ((a.operand || b.operand) && std::max(a.bytes, b.bytes) <= 8 &&
                                  std::min(a.bytes, b.bytes) > 0);
  });
}

[[noreturn]] void fault_overflow(const Warp& warp, int lane, const std::string& cause) {
  warp.fault(Rule::out_of_bounds, lane_bit(lane), "the stack overflows: " + cause,
             "check that the recursion ends, and the sizes of local arrays");
}

}  // namespace

void CallStack::call(Warp& warp, Lanes lanes, const CallSite& site, const Function& callee) {
  const Program& program = warp.cluster.grid.program;
  if (!callee.problem.empty())
    warp.fault(Rule::invalid_operand, lanes,
               message("{} is called, but cannot be simulated: {}", callee.name, callee.problem));
  if (!fit(site.arguments, callee.parameters) ||
      !(site.results.empty() || fit(site.results, callee.results)))
    warp.fault(Rule::invalid_operand, lanes,
               message("the call's arguments or results are not those of {}", callee.name));

  const Function& caller = program.functions[site.caller];
  for (int lane : Each(lanes)) {
    if (frames_[lane].size() == kDeepest)
      fault_overflow(warp, lane, message("calls are {} deep", kDeepest));
    Frame& frame = frames_[lane].emplace_back(
        Frame{&site, &callee, warp.registers.word(program.frame_base, lane), top(warp, lane)});
    if (caller.is_recursive)
      for (const Operand each : caller.registers)
        frame.callers_registers.push_back(
            {warp.registers.value(each, lane),
             warp.checking() ? warp.marks.undefined_in(each, lane) : Undefined{}});
  }

  std::vector<Parcel> arguments;
  for (int lane : Each(lanes)) arguments.emplace_back(warp, lane, site.arguments);
  if (warp.checking())
    for (const Operand each : callee.registers) warp.marks.undefine(each, lanes, kUnknownOrigin);
  auto parcel = arguments.begin();
  for (int lane : Each(lanes)) {
    const uint32_t base = align_up(top(warp, lane), callee.frame_alignment);
    set_top(warp, lane, uint64_t{base} + callee.frame_bytes);
    warp.registers.set(program.frame_base, lane, base);
    (parcel++)->deliver(callee.parameters);
  }
}

const CallSite& CallStack::finish(Warp& warp, Lanes lanes) {
  const Program& program = warp.cluster.grid.program;
  const CallSite& site = *frames_[first_lane(lanes)].back().site;
  for (int lane : Each(lanes)) {
    const Frame& frame = frames_[lane].back();
    const Parcel results(warp, lane, frame.callee->results);
    warp.registers.set(program.frame_base, lane, frame.callers_base);
    set_top(warp, lane, frame.callers_top);
    auto each = program.functions[site.caller].registers.begin();
    for (const auto& [value, undefined] : frame.callers_registers) {
      warp.registers.set_value(*each, lane, value);
      if (warp.checking()) warp.marks.set(*each, lane, undefined);
      ++each;
    }
    results.deliver(site.results);
    frames_[lane].pop_back();
  }
  return site;
}

Site CallStack::authors_site(const Program& program, int lane, const Instruction& at) const {
  for (const Frame& frame : std::views::reverse(frames_[lane]))
    if (const Instruction& call = program.instructions[frame.site->pc]; !call.is_in_library)
      return call.site;
  return at.site;
}

std::strong_ordering CallStack::compare(int lane, uint32_t pc, int other_lane,
                                        uint32_t other_pc) const {
  const std::vector<Frame>& own = frames_[lane];
  const std::vector<Frame>& other = frames_[other_lane];
  const auto place = [](const std::vector<Frame>& frames, size_t depth, uint32_t last) {
    return depth < frames.size()
               ? std::pair(frames[depth].site->pc, frames[depth].callee->entry + 1)
               : std::pair(last, 0U);
  };
  for (size_t depth = 0;; ++depth) {
    const auto order = place(own, depth, pc) <=> place(other, depth, other_pc);
    if (std::is_neq(order) || depth == own.size()) return order;
  }
}

uint32_t CallStack::top(const Warp& warp, int lane) const {
  return warp.cluster.grid.program.functions.front().frame_bytes + past_kernel_[lane];
}

void CallStack::set_top(Warp& warp, int lane, uint64_t top) {
  const uint32_t old = this->top(warp, lane);
  const uint32_t least = old - past_kernel_[lane];
  if (top < least || top > LocalMemory::kMaxBytesEach)
    fault_overflow(warp, lane, message("a thread needs {} bytes of it", top));
  past_kernel_[lane] = static_cast<uint32_t>(top) - least;
  warp.local_memory.grow_to(static_cast<uint32_t>(top));
  if (warp.checking() && top > old)
    warp.local_memory.undefine(lane, old, top - old, kUnknownOrigin);
}

}  // namespace ww::sim
