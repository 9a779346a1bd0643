#include "runtime/artifact/joint_requirements.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

namespace ww {

JointRequirements::JointRequirements(const Artifact& artifact) {
  using Op = Formula::Op;
  std::map<std::vector<std::pair<Op, int64_t>>, int64_t> symbols;
  for (const Requirement& requirement : artifact.requirements) {
    std::vector<Formula::Step> stack;
    for (const Formula::Step& step : requirement.holds.steps) {
      stack.push_back(step);
      if (step.op == Op::constant || step.op == Op::symbol || step.op == Op::sm_count) continue;
      const auto first = stack.end() - (step.op == Op::select ? 4 : 3);
      std::vector<std::pair<Op, int64_t>> term;
      for (const auto& [op, value] : std::span(first, stack.end())) term.emplace_back(op, value);
      const auto [found, is_new] = symbols.emplace(term, artifact.symbols.size() + terms_.size());
      if (is_new) terms_.push_back({{first, stack.end()}});
      stack.erase(first, stack.end());
      stack.push_back({Op::symbol, found->second});
    }
    requirements_.push_back({stack});
  }
}

bool JointRequirements::hold(std::span<const Evaluated> symbols, int sm_count) const {
  thread_local std::vector<Evaluated> kept;  // so that a launch allocates nothing here
  std::vector<Evaluated>& values = kept;
  values.assign(symbols.begin(), symbols.end());
  for (const Formula& term : terms_) values.push_back(evaluate(term, values, sm_count));
  return std::ranges::all_of(requirements_, [&](const Formula& requirement) {
    const auto [value, fault] = evaluate(requirement, values, sm_count);
    return fault == Evaluated::Fault::none && value != 0;
  });
}

}  // namespace ww
