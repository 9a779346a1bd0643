#include "runtime/sim/check/clock.h"

#include <algorithm>

namespace ww::sim {

void Reach::extend(Lanes more, Time time) {
  if (time <= all || more == 0) return;
  if ((lanes | more) == kAllLanes) {
    all = more == kAllLanes ? time : std::max(all, std::min(some, time));
    if (time > some) lanes = more;
  } else {
    // Two partial masks share the later time. This can hide a race, but never invents one.
    lanes |= more;
  }
  some = std::max(some, time);
  if (some <= all) *this = {all, 0, 0};
}

void Reach::join(const Reach& other) {
  extend(kAllLanes, other.all);
  extend(other.lanes, other.some);
}

void Horizon::learn(Strand strand, Lanes lanes, Time time, Channel channel) {
  if (strand >= strands_.size()) strands_.resize(strand + 1);
  strands_[strand][static_cast<int>(channel)].extend(lanes, time);
}

void Horizon::learn(Event event) {
  if (event.timeline >= timelines_.size()) timelines_.resize(event.timeline + 1);
  timelines_[event.timeline] = std::max(timelines_[event.timeline], event.time);
}

void Horizon::copy_seen_to(Channel channel) {
  for (auto& channels : strands_) channels[static_cast<int>(channel)].join(channels[0]);
}

void Horizon::join(const Horizon& other) {
  join_timelines(other);
  if (strands_.size() < other.strands_.size()) strands_.resize(other.strands_.size());
  for (size_t strand = 0; strand < other.strands_.size(); ++strand)
    for (int channel = 0; channel < kChannels; ++channel)
      strands_[strand][channel].join(other.strands_[strand][channel]);
}

void Horizon::join_timelines(const Horizon& other) {
  if (timelines_.size() < other.timelines_.size()) timelines_.resize(other.timelines_.size());
  std::ranges::transform(other.timelines_, timelines_, timelines_.begin(),
                         [](Time a, Time b) { return std::max(a, b); });
}

void Horizon::join_fenced(const Horizon& other, Channel channel) {
  Horizon fenced = other;
  for (auto& channels : fenced.strands_) channels[0] = channels[static_cast<int>(channel)];
  join(fenced);
}

void Horizon::meet(const Horizon& other) {
  timelines_.resize(std::min(timelines_.size(), other.timelines_.size()));
  std::ranges::transform(timelines_, other.timelines_, timelines_.begin(),
                         [](Time a, Time b) { return std::min(a, b); });
  strands_.resize(std::min(strands_.size(), other.strands_.size()));
  for (size_t strand = 0; strand < strands_.size(); ++strand)
    for (int channel = 0; channel < kChannels; ++channel) {
      Reach& a = strands_[strand][channel];
      const Reach& b = other.strands_[strand][channel];
      const Time some = std::min(std::max(a.all, a.some), std::max(b.all, b.some));
      a = {std::min(a.all, b.all), some, a.lanes_at(some) & b.lanes_at(some)};
    }
}

const Horizon* Clock::of_other(ClusterId cluster) const {
  const auto found = std::ranges::lower_bound(others_, cluster, {}, &Other::first);
  return found != others_.end() && found->first == cluster ? found->second.get() : nullptr;
}

void Clock::fence(Channel channel) {
  copy_seen_to(channel);
  if (channel != Channel::global_proxy_fence) return;
  for (auto& [cluster, horizon] : others_) {
    auto fenced = std::make_shared<Horizon>(*horizon);
    fenced->copy_seen_to(channel);
    horizon = std::move(fenced);
  }
}

void Clock::join(const Clock& other) {
  Horizon::join(other);
  join_others(other.others_);
}

void Clock::join_fenced(const Clock& other, Channel channel) {
  Horizon::join_fenced(other, channel);
  join_others(other.others_);  // it passed a wide fence on its way here
}

void Clock::join_others(const std::vector<Other>& more) {
  auto position = others_.begin();
  for (const auto& [cluster, horizon] : more) {
    position = std::ranges::lower_bound(position, others_.end(), cluster, {}, &Other::first);
    if (position == others_.end() || position->first != cluster) {
      position = others_.emplace(position, cluster, horizon);
    } else if (position->second != horizon) {
      auto joined = std::make_shared<Horizon>(*horizon);
      joined->join(*position->second);
      position->second = std::move(joined);
    }
  }
}

Clock Clock::leaving(ClusterId home) const {
  Clock result;
  result.others_ = others_;
  result.join_others({{home, std::make_shared<Horizon>(*this)}});
  return result;
}

Clock Clock::entering(ClusterId home) const {
  Clock result = *this;
  if (const Horizon* own = of_other(home)) result.Horizon::join(*own);
  std::erase_if(result.others_, [&](const Other& other) { return other.first == home; });
  return result;
}

}  // namespace ww::sim
