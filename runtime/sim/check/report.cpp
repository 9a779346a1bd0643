#include "runtime/sim/check/report.h"

#include <algorithm>

#include "runtime/sim/simulator.h"

namespace ww::sim {

bool Reports::is_new(const Report& report) {
  const auto [low, high] =
      std::minmax(report.mentions.front().witness.site, report.mentions.back().witness.site);
  return seen_.emplace(report.rule, low, high).second;
}

void Reports::add(Report report) {
  if (!options_.check || should_stop_ || std::ranges::count(options_.ignored, report.rule) > 0 ||
      !is_new(report))
    return;
  should_stop_ = options_.stop_at_error && info_of(report.rule).level == Level::error;
  reports_.push_back(std::move(report));
}

void Reports::stop(Fault fault) {
  if (!should_stop_) reports_.push_back(std::move(fault.report));
  should_stop_ = true;
}

void Reports::absorb(Reports& other) {
  if (should_stop_) return;
  for (Report& report : other.reports_) {
    const bool stopped_it = other.should_stop_ && &report == &other.reports_.back();
    if (is_new(report) || stopped_it) reports_.push_back(std::move(report));
  }
  other.reports_.clear();
  should_stop_ = other.should_stop_;
}

}  // namespace ww::sim
