#include "runtime/sim/ptx/outline.h"

#include <algorithm>

#include "runtime/sim/ptx/call_graph.h"

namespace ww::sim::ptx {
namespace {

bool has_word(const Statement& statement, std::string_view word) {
  return std::ranges::any_of(statement.opcode,
                             [&](std::string_view each) { return each.starts_with(word); });
}

// The names from which the stored maps' addresses are computed, or nothing if the trail is lost.
std::optional<Names> sources_of_stored_maps(const Kernel& kernel) {
  Names names;
  std::multimap<std::string_view, const Statement*> writers;
  for (const Statement& statement : kernel.statements) {
    if (statement.operands.empty()) continue;
    const Term& first = statement.operands[0];
    if (first.kind != Term::Kind::address) {
      Names written;
      add_names(first, written);
      for (const std::string_view name : written) writers.emplace(name, &statement);
    } else if (first.parts.size() > 1 && has_word(statement, "tensor") &&
               !has_word(statement, "prefetch")) {
      add_names(first.parts[0], names);
    }
  }
  for (std::vector pending(names.begin(), names.end()); !pending.empty();) {
    auto [writer, end] = writers.equal_range(pending.back());
    pending.pop_back();
    for (; writer != end; ++writer) {
      const Statement& statement = *writer->second;
      if (statement.opcode[0] == "ld" && !has_word(statement, "param")) return std::nullopt;
      Names read;
      for (const Term& operand : statement.operands) add_names(operand, read);
      std::ranges::copy_if(read, std::back_inserter(pending),
                           [&](std::string_view name) { return names.insert(name).second; });
    }
  }
  return names;
}

// The trail is not followed into a function, but the driver's own store nothing.
bool calls_a_function(const Kernel& kernel) {
  return std::ranges::any_of(kernel.statements, [](const Statement& statement) {
    return statement.opcode[0] == "call" &&
           std::ranges::none_of(statement.operands, [](const Term& term) {
             return term.name == "vprintf" || term.name == "__assertfail";
           });
  });
}

std::optional<Names> sources_of_stored_maps(std::string_view text, std::string_view entry) {
  try {
    const Module module = read(text);
    for (const Kernel& kernel : module.kernels) {
      if (kernel.name == entry && !kernel.error && !calls_a_function(kernel))
        return sources_of_stored_maps(kernel);
    }
    return std::nullopt;
  } catch (const PtxError&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<bool> stored_maps(std::string_view text, const Kernel& kernel) {
  const bool has_stores = text.find(".global.shared") != std::string_view::npos;
  const auto sources = has_stores ? sources_of_stored_maps(text, kernel.name) : Names();
  std::vector<bool> stored;
  stored.reserve(kernel.parameters.size());
  for (const Variable& parameter : kernel.parameters)
    stored.push_back(!sources || sources->contains(parameter.name));
  return stored;
}

bool syncs_grid(std::string_view text, const Kernel& kernel) {
  constexpr std::string_view kWorkspace = "%envreg1";
  if (text.find(kWorkspace) == std::string_view::npos) return false;
  const Module module = read(text);
  const auto whole = std::ranges::find(module.kernels, kernel.name, &Kernel::name);
  return whole != module.kernels.end() && CallGraph(module, *whole).names().contains(kWorkspace);
}

}  // namespace ww::sim::ptx
