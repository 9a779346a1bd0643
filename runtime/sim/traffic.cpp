#include "runtime/sim/traffic.h"

namespace ww::sim {

void TrafficLog::add(Site site, Manner manner, uint64_t address, uint64_t bytes) {
  footprint_.clear();
  footprint_.add(address, bytes);
  auto& pages = pages_[{site, manner}];
  for (const auto& [line, cells] : footprint_.pieces())
    pages[line / kPageLines].lines[line % kPageLines] |= cells;
}

std::vector<Traffic> TrafficLog::summary(const std::vector<SourceLine>& sites) const {
  std::vector<Traffic> all;
  for (const auto& [key, pages] : pages_) {
    Traffic& traffic = all.emplace_back(Traffic{sites[key.first], key.second});
    for (const auto& [number, page] : pages)
      for (uint64_t line = 0; line < kPageLines; ++line)
        if (page.lines[line] != 0)
          traffic.bytes.add_cells(number * kPageLines + line, page.lines[line]);
  }
  return all;
}

}  // namespace ww::sim
