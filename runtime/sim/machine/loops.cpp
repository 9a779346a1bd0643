#include "runtime/sim/machine/loops.h"

#include <algorithm>
#include <set>

namespace ww::sim {
namespace {

using Graph = std::vector<std::vector<uint32_t>>;
using Set = std::vector<bool>;

// What can be reached from `start` without leaving `within`.
Set reached(const Graph& edges, uint32_t start, const Set& within) {
  Set seen(edges.size());
  for (std::vector open{start}; !open.empty();) {
    const uint32_t next = open.back();
    open.pop_back();
    if (!within[next] || seen[next]) continue;
    seen[next] = true;
    open.insert(open.end(), edges[next].begin(), edges[next].end());
  }
  return seen;
}

// A loop is a set of instructions that all lead to each other. Those that still do without the
// ways into it are an inner one.
Set innermost_loop(const Graph& successors, const Graph& predecessors, uint32_t jump,
                   uint32_t target) {
  Set body(successors.size());
  for (Set within(successors.size(), true);;) {
    const Set onward = reached(successors, target, within);
    if (!onward[jump]) return body;
    within = body = reached(predecessors, jump, onward);
    for (uint32_t i = 0; i < body.size(); ++i)
      if (body[i] && (i == 0 || std::ranges::any_of(predecessors[i],
                                                    [&](uint32_t from) { return !body[from]; })))
        within[i] = false;
    if (within == body) return body;
  }
}

class Slicer {
 public:
  Slicer(const Program& program, const Graph& successors, const Graph& predecessors, Loop& loop)
      : instructions_(program.instructions),
        successors_(successors),
        predecessors_(predecessors),
        loop_(loop) {
    loop.slice.resize(loop.body.size());
    for (uint32_t i = 0; i < loop.body.size(); ++i)
      if (loop.body[i]) members_.push_back(i);
  }

  // The slice is looked at where trips come to `start`, so what decides that matters too.
  void slice(uint32_t start) {
    start_ = start;
    if (successors_[start].size() > 1) pending_.push_back(start);
    for (const uint32_t i : members_) {
      const Instruction& instruction = instructions_[i];
      for (const Operand result : instruction.results) writers_[result.slot].push_back(i);
      if (instruction.effect == Effect::end ||
          std::ranges::any_of(successors_[i], [&](uint32_t next) { return !loop_.body[next]; }))
        pending_.push_back(i);
      note_changes(instruction);
    }
    do {
      add_what_is_pending();
      find_deciding_branches();
    } while (!pending_.empty() && loop_.is_predictable);
  }

 private:
  void note_changes(const Instruction& instruction) {
    if (instruction.effect < Effect::store) return;
    const Space space = instruction.space;
    const bool anywhere = instruction.effect == Effect::other || space == Space::generic;
    loop_.changes_global |= anywhere || space == Space::global;
    loop_.changes_shared |= anywhere || space == Space::shared || space == Space::shared_cluster;
    loop_.changes_local |= anywhere || space == Space::local;
  }

  void add_what_is_pending() {
    const auto need = [&](Operand source) {
      if (source.constant) return;
      if (auto writers = writers_.extract(source.slot))
        pending_.insert(pending_.end(), writers.mapped().begin(), writers.mapped().end());
    };
    while (!pending_.empty()) {
      const uint32_t next = pending_.back();
      pending_.pop_back();
      if (loop_.slice[next]) continue;
      loop_.slice[next] = true;
      const Instruction& instruction = instructions_[next];
      loop_.is_predictable &= instruction.effect <= Effect::load;
      loop_.mixes_lanes |= instruction.convergence != Convergence::none;
      std::ranges::for_each(instruction.sources, need);
      if (instruction.guard) need(*instruction.guard);
      for (const Operand result : instruction.results)
        if (written_.insert(result.slot).second) loop_.registers.push_back(result);
    }
  }

  // A branch matters if it settles which instruction of the slice comes next.
  void find_deciding_branches() {
    constexpr uint32_t kSeveral = UINT32_MAX;
    std::vector<std::optional<uint32_t>> next(loop_.body.size());
    std::vector<uint32_t> open;
    for (const uint32_t i : members_)
      if (loop_.slice[i] || i == start_) next[i] = open.emplace_back(i);
    while (!open.empty()) {
      const uint32_t i = open.back();
      open.pop_back();
      for (const uint32_t before : predecessors_[i]) {
        if (!loop_.body[before] || next[before] == before || next[before] == next[i] ||
            next[before] == kSeveral)
          continue;
        next[before] = next[before] ? kSeveral : next[i];
        open.push_back(before);
      }
    }
    for (const uint32_t i : members_)
      if (next[i] == kSeveral && std::ranges::any_of(successors_[i], [&](uint32_t after) {
            return next[after].value_or(kSeveral) != kSeveral;
          }))
        pending_.push_back(i);
  }

  const std::vector<Instruction>& instructions_;
  const Graph& successors_;
  const Graph& predecessors_;
  Loop& loop_;
  uint32_t start_ = 0;
  std::vector<uint32_t> members_, pending_;
  std::map<uint32_t, std::vector<uint32_t>> writers_;  // of each slot that is not yet needed
  std::set<uint32_t> written_;
};

}  // namespace

const Loop& Loops::around(uint32_t jump, uint32_t target) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = loops_.try_emplace({jump, target});
  Loop& loop = entry->second;
  if (!is_new) return loop;

  const std::vector<Instruction>& instructions = program_.instructions;
  predecessors_.resize(instructions.size());
  for (auto i = static_cast<uint32_t>(successors_.size()); i < instructions.size(); ++i) {
    std::vector<uint32_t>& next = successors_.emplace_back(instructions[i].targets);
    if (instructions[i].falls_through) next.push_back(i + 1);
    for (const uint32_t after : next) predecessors_[after].push_back(i);
  }
  loop.body = innermost_loop(successors_, predecessors_, jump, target);
  if (loop.body[jump]) Slicer(program_, successors_, predecessors_, loop).slice(target);
  return loop;
}

}  // namespace ww::sim
