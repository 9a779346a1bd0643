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
  // An index that was out of bounds may then fault too, which is no second mistake.
  const auto same = std::ranges::find_if(reports_, [&](const Report& earlier) {
    return earlier.rule == Rule::out_of_bounds && fault.report.rule == earlier.rule &&
           earlier.mentions.front().witness.site == fault.report.mentions.front().witness.site;
  });
  if (!should_stop_ && same != reports_.end())
    std::rotate(same, same + 1, reports_.end());
  else if (!should_stop_)
    reports_.push_back(std::move(fault.report));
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
