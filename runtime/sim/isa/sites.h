#pragma once

#include <map>
#include <set>

#include "runtime/sim/machine/program.h"

namespace ww::sim {

// Instructions from one place in the source, reached by the same inline calls, share a site.
// Without line information each has its own.
class Sites {
 public:
  Sites(const ptx::Module& module, const SourceNames& names, Program& program);

  Site of(const ptx::Statement& statement, std::string_view function);
  // Whether the line and all of its inline callers are in system headers. libdevice has no lines.
  [[nodiscard]] bool is_in_library(const ptx::Loc& loc) const;

 private:
  [[nodiscard]] std::vector<SourceNames::Frame> frames_of(ptx::Loc loc,
                                                          std::string_view function) const;

  const ptx::Module& module_;
  const SourceNames& names_;
  Program& program_;
  std::map<int, const SourceNames::Use*> uses_;  // by column
  std::map<ptx::Loc, Site> known_;
  std::set<int> system_headers_;
};

}  // namespace ww::sim
