#include "runtime/sim/machine/warp.h"

#include <algorithm>
#include <iterator>

#include "runtime/sim/machine/cluster.h"

namespace ww::sim {

Warp::Warp(Cta& cta, int index, Lanes lanes)
    : cta(cta),
      cluster(cta.cluster),
      index(index),
      registers(cluster.grid.program),
      marks(cluster.checking() ? cluster.grid.program.register_slots : 0),
      clock(cluster.new_strand(), cluster.new_timelines(1), cluster.checking()),
      local_memory(cluster.grid.program.functions.front().frame_bytes, cluster.checking()),
      program_(cluster.grid.program),
      checking_(cluster.checking()),
      live_(lanes),
      groups_{{.lanes = lanes}},
      instruction_(program_.instructions.data()) {
  for (const auto& [slot, value] : program_.special_registers) {
    for (int lane = 0; lane < kWarpSize; ++lane) registers.set({slot}, lane, value(*this, lane));
    if (checking_) marks[{slot}].undefined = 0;
  }
}

int Warp::run(int quantum) {
  for (Group& group : groups_)
    if (group.state == Group::State::waiting && group.wait.until())
      group.state = Group::State::ready;
  int executed = 0;
  const auto is_whole_and_ready = [&] { return groups_.size() == 1 && groups_[0].can_run(); };
  for (; executed < quantum; ++executed) {
    if (is_whole_and_ready())
      current_ = 0;
    else if (!select_group())
      break;
    step();
  }
  return executed;
}

std::strong_ordering Warp::compare(const Group& a, const Group& b) const {
  if (program_.functions.size() == 1) return a.pc <=> b.pc;
  return stack.compare(first_lane(a.lanes), a.pc, first_lane(b.lanes), b.pc);
}

bool Warp::select_group() {
  if (groups_.size() > 1) merge_groups();
  bool found = false;
  bool all_converging = !groups_.empty();
  for (size_t i = 0; i < groups_.size(); ++i) {
    all_converging &= groups_[i].state == Group::State::converging;
    if (groups_[i].can_run() && (!found || std::is_lt(compare(groups_[i], groups_[current_])))) {
      current_ = i;
      found = true;
    }
  }
  if (all_converging) fault_divergence();
  return found;
}

void Warp::merge_groups() {
  for (size_t i = 0; i < groups_.size(); ++i)
    for (size_t j = groups_.size() - 1; j > i; --j) {
      Group& a = groups_[i];
      const Group& b = groups_[j];
      if (a.pc != b.pc || a.state == Group::State::waiting || b.state == Group::State::waiting ||
          std::is_neq(compare(a, b)))
        continue;
      a.lanes |= b.lanes;
      if (a.state == Group::State::converging) a.state = Group::State::ready;
      groups_.erase(groups_.begin() + static_cast<ptrdiff_t>(j));
    }
}

void Warp::step() {
  Group& group = groups_[current_];
  const Instruction& instruction = program_.instructions[group.pc];
  instruction_ = &instruction;
  Lanes active = group.lanes;
  if (instruction.guard) {
    if (checking_ && (marks.undefined_in(*instruction.guard) & active) != 0)
      marks.require_defined(*this, *instruction.guard, active, "branched on");
    active &= registers.test(*instruction.guard);
  }
  if (active != 0 && instruction.convergence != Convergence::none && !converge(active)) return;

  timed_out_ = group.state == Group::State::timed_out;
  retrying_ = false;
  group.state = Group::State::ready;
  ++group.pc;
  if (active != 0)
    checking_ ? marks.execute(*this, instruction, active) : instruction.action(*this, active);
  if (retrying_ || instruction.effect == Effect::note) return;
  ++cluster.steps;
  ++counters().instructions;
}

// Returns whether all the lanes that the instruction needs are there, and adds them to `active`.
bool Warp::converge(Lanes& active) {
  const Instruction& instruction = *instruction_;
  Group& group = groups_[current_];
  Lanes needed = live_;
  if (instruction.convergence == Convergence::members) {
    Lanes members = 0;
    for (int lane : Each(instruction.members.constant ? active & -active : active))
      members |= registers.word(instruction.members, lane);
    if ((active & ~members) != 0)
      fault(Rule::divergent_collective, active & ~members,
            message("{} is executed by lanes outside its member mask", instruction.name));
    needed &= members;
  }

  const auto waits_elsewhere = [&](const Group& other) {
    if (&other == &group || other.state != Group::State::converging || (other.lanes & needed) == 0)
      return false;
    // Lanes may reach one address by different calls.
    return other.pc == group.pc || (instruction.meeting != Meeting::same_address &&
                                    program_.instructions[other.pc].meeting == instruction.meeting);
  };
  Lanes elsewhere = 0;
  for (const Group& other : groups_)
    if (waits_elsewhere(other)) elsewhere |= other.lanes;
  if ((needed & ~group.lanes & ~elsewhere) != 0) {
    group.state = Group::State::converging;
    return false;
  }
  if ((needed & ~active & ~elsewhere) != 0) require_whole_warp(active);

  for (Group& other : groups_)
    if (waits_elsewhere(other)) other = {other.pc + 1, other.lanes};
  active |= elsewhere;
  return true;
}

void Warp::fault_divergence() const {
  Report report{Rule::divergent_collective,
                "lanes of one warp wait for each other at different instructions"};
  for (const Group& group : groups_)
    report.mentions.push_back({witness_of(group), message("waits at {} for the rest of the warp",
                                                          program_.instructions[group.pc].name)});
  report.fix = "the whole warp must execute these together: move them out of any test of the lane";
  throw Fault{std::move(report)};
}

void Warp::require_whole_warp(Lanes lanes) const {
  if (lanes == kAllLanes) return;
  fault(Rule::divergent_collective, lanes,
        message("{} needs the whole warp, but is executed by {}", instruction_->name,
                count_of(std::popcount(lanes), "lane")),
        "move it out of any test of the lane or election");
}

uint64_t Warp::uniform(Operand operand, Lanes lanes, std::string_view description) const {
  const uint64_t value = registers.get(operand, first_lane(lanes));
  if (operand.constant) return value;
  if (checking_ && marks.undefined_in(operand) != 0)
    marks.require_defined(*this, operand, lanes, description);
  if (lanes == kAllLanes && registers.is_uniform(operand)) return value;
  for (int lane : Each(lanes))
    if (registers.get(operand, lane) != value)
      fault(Rule::divergent_collective, lanes,
            message("lanes give {} different values for {}", instruction_->name, description));
  return value;
}

void Warp::jump(Lanes lanes, uint32_t target) {
  const Group& group = groups_[current_];
  if (target < group.pc && cluster.has_run_long())
    loops.go_round(*this, lanes, group.pc - 1, target);
  move(lanes, target);
}

// A loop's registers say nothing of its trips in another call, so the watch starts afresh.
void Warp::call(Lanes lanes, const CallSite& site, const Function& callee) {
  stack.call(*this, lanes, site, callee);
  loops = {};
  move(lanes, callee.entry);
}

void Warp::finish_call(Lanes lanes) {
  loops = {};
  move(lanes, stack.finish(*this, lanes).pc + 1);
}

void Warp::move(Lanes lanes, uint32_t target) {
  Group& group = groups_[current_];
  if (lanes == group.lanes) {
    group.pc = target;
    return;
  }
  group.lanes &= ~lanes;
  groups_.push_back({target, lanes});
}

void Warp::exit(Lanes lanes) {
  live_ &= ~lanes;
  groups_[current_].lanes &= ~lanes;
  std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
  for (Group& group : groups_)
    if (group.state == Group::State::converging) group.state = Group::State::ready;
  if (has_exited()) cta.on_exit(*this);
}

void Warp::retry_when(Wait wait) {
  Group& group = groups_[current_];
  --group.pc;
  group.state = Group::State::waiting;
  group.wait = std::move(wait);
  group.site = site_of(*instruction_, group.lanes);
  retrying_ = true;
}

void Warp::resume_when(Lanes lanes, const Wait& wait) {
  for (Group& group : groups_)
    if ((group.lanes & lanes) != 0)
      group = {group.pc, group.lanes, Group::State::waiting, site_of(*instruction_, group.lanes),
               wait};
}

bool Warp::waits_in(Wait::Kind kind) const {
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return group.state == Group::State::waiting && group.wait.kind == kind;
  });
}

void Warp::time_out_polls() {
  for (Group& group : groups_)
    if (group.state == Group::State::waiting && group.wait.kind != Wait::Kind::blocking)
      group.state = Group::State::timed_out;
}

bool Warp::sees_again(uint64_t digest) {
  digest = Random::mix(digest) + last_weak_address_;
  const auto [last, first_time] = last_seen_.try_emplace(instruction_, digest);
  return !first_time && std::exchange(last->second, digest) == digest;
}

bool Warp::take_turn() {
  if (cluster.has_turn()) return true;
  cluster.ask_for_turn();
  retry_when({[this] { return cluster.has_turn(); }, [] { return Stall{"waits for memory"}; }});
  return false;
}

Pipe& Warp::pipe_of(std::map<int, Pipe>& pipes, int lane) {
  const auto [entry, is_new] = pipes.try_emplace(lane);
  if (is_new) entry->second.timeline = cluster.new_timelines(2);
  return entry->second;
}

void Warp::retire(Pipe& pipe) {
  clock.learn(kAllLanes, pipe.flush());
  pipe.retired = pipe.closed;
  if (Trace* trace = cluster.trace) trace->finish({pipe.timeline, pipe.closed});
}

std::vector<std::pair<Witness, Stall>> Warp::stalls() const {
  std::vector<std::pair<Witness, Stall>> result;
  for (const Group& group : groups_)
    if (group.state == Group::State::waiting)
      result.emplace_back(witness_of(group), group.wait.explain());
  return result;
}

bool Warp::may_still_signal() const {
  return std::ranges::any_of(
      groups_, [&](const Group& group) { return program_.instructions[group.pc].leads_to_signal; });
}

bool Warp::can_avoid(Site site) const {
  std::vector<bool> visited(program_.instructions.size());
  std::vector<uint32_t> open;
  std::ranges::transform(groups_, std::back_inserter(open), &Group::pc);
  while (!open.empty()) {
    const uint32_t pc = open.back();
    open.pop_back();
    const Instruction& instruction = program_.instructions[pc];
    if (visited[pc] || instruction.site == site) continue;
    visited[pc] = true;
    if (instruction.name == "exit" || instruction.name == "ret") return true;
    if (instruction.falls_through) open.push_back(pc + 1);
    open.insert(open.end(), instruction.targets.begin(), instruction.targets.end());
  }
  return false;
}

Site Warp::site_of(const Instruction& instruction, Lanes lanes) const {
  if (!instruction.is_in_library || lanes == 0) return instruction.site;
  return stack.authors_site(program_, first_lane(lanes), instruction);
}

Witness Warp::witness(Lanes lanes) const {
  return {cluster.id, site_of(*instruction_, lanes), lanes,
          static_cast<uint16_t>(cta.rank * cluster.grid.warps_per_cta + index)};
}

Witness Warp::witness_of(const Group& group) const {
  Witness result = witness(group.lanes);
  result.site = group.state == Group::State::waiting
                    ? group.site
                    : site_of(program_.instructions[group.pc], group.lanes);
  return result;
}

Counters& Warp::counters() const { return cluster.counters_of(instruction_->site); }

void Warp::report(Report report) const { cluster.report(std::move(report)); }

void Warp::report(Rule rule, Lanes lanes, std::string what, std::string fix) const {
  report({rule, std::move(what), {{witness(lanes)}}, {}, std::move(fix)});
}

void Warp::fault(Rule rule, Lanes lanes, std::string what, std::string fix) const {
  throw Fault{{rule, std::move(what), {{witness(lanes)}}, {}, std::move(fix)}};
}

}  // namespace ww::sim
