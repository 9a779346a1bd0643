#include "runtime/sim/ptx/call_graph.h"

#include <algorithm>

namespace ww::sim::ptx {
namespace {

using Functions = std::vector<const Function*>;

// Null unless it is a call.
const Term* callee_of(const Statement& statement) {
  if (statement.opcode[0] != "call") return nullptr;
  const auto found = std::ranges::find(statement.operands, Term::Kind::name, &Term::kind);
  return found != statement.operands.end() ? &*found : nullptr;
}

Functions with_address_taken(const Module& module) {
  Names names;
  const auto add_references = [&](const Variable& variable) {
    for (const Reference& reference : variable.references) names.insert(reference.name);
  };
  const auto search = [&](const Function& function) {
    for (const Block& block : function.blocks)
      for (const auto& [name, variable] : block.variables) add_references(variable);
    for (const Statement& statement : function.statements)
      if (statement.opcode[0] == "mov" && !statement.operands.empty())
        add_names(statement.operands.back(), names);
  };
  std::ranges::for_each(module.variables, add_references);
  std::ranges::for_each(module.kernels, search);
  for (const auto& [name, function] : module.functions) search(function);

  Functions taken;
  for (const std::string_view name : names)
    if (const Function* function = module.find_function(name)) taken.push_back(function);
  return taken;
}

class Calls {
 public:
  explicit Calls(const Module& module) : module_(module) {}

  // What one or more calls lead to, nearest first. Prototypes are left out.
  Functions reached_from(const Function& start, bool through_pointers) {
    Functions reached;
    std::set<const Function*> seen;
    const auto add = [&](const Functions& callees) {
      for (const Function* callee : callees)
        if ((!callee->blocks.empty() || callee->error) && seen.insert(callee).second)
          reached.push_back(callee);
    };
    for (size_t done = 0; done <= reached.size(); ++done) {
      const Callees& callees = callees_of(done == 0 ? start : *reached[done - 1]);
      add(callees.named);
      if (!callees.by_pointer || !through_pointers) continue;
      if (!taken_) taken_ = with_address_taken(module_);
      add(*taken_);
    }
    return reached;
  }

 private:
  struct Callees {
    Functions named;
    bool by_pointer = false;
  };

  const Callees& callees_of(const Function& caller) {
    const auto [entry, is_new] = callees_.try_emplace(&caller);
    if (!is_new) return entry->second;
    for (const Statement& statement : caller.statements) {
      const Term* callee = callee_of(statement);
      if (callee == nullptr) continue;
      if (const Function* named = module_.find_function(callee->name))
        entry->second.named.push_back(named);
      else
        entry->second.by_pointer = true;
    }
    return entry->second;
  }

  const Module& module_;
  std::map<const Function*, Callees> callees_;
  std::optional<Functions> taken_;
};

}  // namespace

void add_names(const Term& term, Names& names) {
  if (term.kind == Term::Kind::name) names.insert(term.name);
  for (const Term& part : term.parts) add_names(part, names);
}

CallGraph::CallGraph(const Module& module, const Function& kernel) {
  Calls calls(module);
  Functions functions = calls.reached_from(kernel, true);
  functions.insert(functions.begin(), &kernel);
  const Functions named = calls.reached_from(kernel, false);

  std::map<const Function*, std::set<const Function*>> reach;
  std::set<const Function*> recursive;
  for (const Function* function : functions) {
    const Functions reached = calls.reached_from(*function, true);
    reach[function] = {reached.begin(), reached.end()};
    if (!reach[function].insert(function).second) recursive.insert(function);
    for (const Statement& statement : function->statements)
      for (const Term& operand : statement.operands) add_names(operand, names_);
  }
  // A caller reaches all that its callee does, and itself besides.
  std::ranges::stable_sort(functions, std::greater{},
                           [&](const Function* function) { return reach[function].size(); });
  for (const Function* function : functions) {
    Node node{function, function == &kernel || std::ranges::count(named, function) > 0,
              recursive.contains(function)};
    for (size_t i = 0; i < nodes_.size(); ++i)
      if (reach[functions[i]].contains(function) && !reach[function].contains(functions[i]))
        node.callers.push_back(i);
    nodes_.push_back(std::move(node));
  }
}

}  // namespace ww::sim::ptx
