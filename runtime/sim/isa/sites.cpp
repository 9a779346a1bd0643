#include "runtime/sim/isa/sites.h"

#include "runtime/sim/demangle.h"
#include "runtime/sim/system_headers.h"

namespace ww::sim {

Sites::Sites(const ptx::Module& module, const SourceNames& names, Program& program)
    : module_(module), names_(names), program_(program) {
  for (const SourceNames::Use& use : names.uses) uses_[use.site + 1] = &use;
  for (const auto& [number, file] : module.files)
    if (names.sites.empty() && is_system_header(file)) system_headers_.insert(number);
}

Site Sites::of(const ptx::Statement& statement, std::string_view function) {
  const ptx::Loc& loc = statement.loc;
  const auto next = static_cast<Site>(program_.sites.size());
  const Site site = loc.line == 0 ? next : known_.try_emplace(loc, next).first->second;
  if (site != next) return site;
  program_.sites.push_back({frames_of(loc, function), statement.line});
  program_.uses.push_back(loc.line == 0 ? nullptr : uses_[loc.column]);
  return site;
}

bool Sites::is_in_library(const ptx::Loc& loc) const {
  if (loc.line == 0) return true;
  const ptx::Loc* next = &loc;
  while (system_headers_.contains(next->file) && next->inlining >= 0)
    next = &module_.inlinings[next->inlining].caller;
  return system_headers_.contains(next->file);
}

std::vector<SourceNames::Frame> Sites::frames_of(ptx::Loc loc, std::string_view function) const {
  if (loc.line == 0) return {};
  if (loc.column > 0 && loc.column <= std::ssize(names_.sites)) return names_.sites[loc.column - 1];
  if (!is_in_library(loc))
    while (system_headers_.contains(loc.file)) loc = module_.inlinings[loc.inlining].caller;

  std::vector<SourceNames::Frame> frames;
  const auto add = [&](std::string_view name) {
    if (const auto file = module_.files.find(loc.file); file != module_.files.end())
      frames.push_back({file->second, demangle(name), loc.line, loc.column});
  };
  for (; loc.inlining >= 0; loc = module_.inlinings[loc.inlining].caller) {
    const auto name = module_.debug_strings.find(module_.inlinings[loc.inlining].function);
    add(name != module_.debug_strings.end() ? std::string_view(name->second) : "");
  }
  add(function);
  return frames;
}

}  // namespace ww::sim
