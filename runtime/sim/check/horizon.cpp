#include "runtime/sim/check/horizon.h"

#include <algorithm>

#include "runtime/sim/numeric/host_vectors.h"

namespace ww::sim {
namespace {

constexpr Aspects kSeen = aspects_of(Channel::seen);
constexpr Aspects kEveryChannel = aspects_of(Domain::global);

// As a table, so that the loops over aspects are vectorised.
constexpr auto kAspectBits = [] {
  std::array<Aspects, kAspects> bits{};
  for (int i = 0; i < kAspects; ++i) bits[i] = 1U << i;
  return bits;
}();

Aspects earlier_than(const std::array<Time, kAspects>& times, Time time) {
  Aspects aspects = 0;
  for (int i = 0; i < kAspects; ++i)
    aspects |= kAspectBits[i] & -static_cast<Aspects>(times[i] < time);
  return aspects;
}

void raise(std::array<Time, kAspects>& times, const std::array<Time, kAspects>& to,
           Aspects aspects) {
  std::array<Time, kAspects> raised;
  for (int i = 0; i < kAspects; ++i)
    raised[i] = std::max(times[i], to[i] & -static_cast<Time>((aspects & kAspectBits[i]) != 0));
  times = raised;
}

}  // namespace

Lanes Horizon::leading_lanes(Strand strand, Time time, int aspect) const {
  Lanes lanes = 0;
  for (const Lead& lead : std::ranges::equal_range(leads_, strand, {}, &Lead::strand))
    if (lead.time >= time && (lead.aspects >> aspect & 1) != 0) lanes |= lead.lanes;
  return lanes;
}

bool Horizon::includes(const Horizon& other) const {
  for (Timeline timeline = 0; timeline < other.timelines_.size(); ++timeline)
    if (!knows({timeline, other.timelines_[timeline]})) return false;
  if (strands_.size() < other.strands_.size()) return false;
  for (size_t strand = 0; strand < other.strands_.size(); ++strand)
    if (!std::ranges::equal(strands_[strand], other.strands_[strand], std::greater_equal{}))
      return false;
  for (const auto& [strand, time, lanes, aspects] : other.leads_)
    for (int aspect : Each(aspects))
      if ((lanes & ~lanes_at(strand, time, aspect)) != 0) return false;
  return true;
}

void Horizon::learn(Strand strand, Lanes lanes, Time time, Aspects aspects) {
  if (lanes == 0) return;
  if (strand >= strands_.size()) strands_.resize(strand + 1);
  if (lanes != kAllLanes) return add_lead({strand, time, lanes, aspects});
  for (int aspect : Each(aspects))
    strands_[strand][aspect] = std::max(strands_[strand][aspect], time);
  const auto own = std::ranges::equal_range(leads_, strand, {}, &Lead::strand);
  for (Lead& lead : own) lead.aspects &= lead.time > time ? kAllAspects : ~aspects;
  const auto overtaken = std::ranges::remove(own, Aspects{0}, &Lead::aspects);
  leads_.erase(overtaken.begin(), overtaken.end());
}

void Horizon::add_lead(Lead lead) {
  const auto rivals = std::ranges::equal_range(leads_, lead.strand, {}, &Lead::strand);
  for (const Lead& rival : rivals)
    if (rival.time >= lead.time && (lead.lanes & ~rival.lanes) == 0) lead.aspects &= ~rival.aspects;
  if (lead.aspects != 0) lead.aspects &= earlier_than(strands_[lead.strand], lead.time);
  if (lead.aspects == 0) return;

  for (Lead& rival : rivals) {
    if (rival.time == lead.time && rival.aspects == lead.aspects) lead.lanes |= rival.lanes;
    if (rival.time == lead.time && rival.lanes == lead.lanes) lead.aspects |= rival.aspects;
    if (rival.time > lead.time) continue;
    if ((rival.lanes & ~lead.lanes) == 0)
      rival.aspects &= ~lead.aspects;
    else if ((rival.aspects & ~lead.aspects) == 0)
      rival.lanes &= ~lead.lanes;
  }
  const auto emptied = std::ranges::remove(rivals, Aspects{0}, &Lead::aspects);
  const auto place = leads_.erase(emptied.begin(), emptied.end());
  if (lead.lanes == kAllLanes)
    learn(lead.strand, kAllLanes, lead.time, lead.aspects);
  else
    leads_.insert(place, lead);
}

void Horizon::drop_overtaken_leads() {
  for (Lead& lead : leads_) lead.aspects &= earlier_than(strands_[lead.strand], lead.time);
  std::erase_if(leads_, [](const Lead& lead) { return lead.aspects == 0; });
}

void Horizon::learn(Event event) {
  if (event.timeline >= timelines_.size()) timelines_.resize(event.timeline + 1);
  timelines_[event.timeline] = std::max(timelines_[event.timeline], event.time);
}

void Horizon::copy_seen(Aspects into, Strands strands) {
  vectorized([&, end = std::min<size_t>(strands.end, strands_.size())] {
    for (Strand strand = strands.first; strand < end; ++strand) {
      Times seen;
      for (int i = 0; i < kAspects; ++i) seen[i] = strands_[strand][i % kDomains];
      raise(strands_[strand], seen, into);
    }
  })();
  for (Lead& lead : leads_)
    if (lead.strand >= strands.first && lead.strand < strands.end)
      lead.aspects |= (lead.aspects & kSeen) * kEveryChannel & into;
}

void Horizon::join(const Horizon& other, Aspects aspects) {
  join_timelines(other);
  if (strands_.size() < other.strands_.size()) strands_.resize(other.strands_.size());
  vectorized([&] {
    for (size_t strand = 0; strand < other.strands_.size(); ++strand)
      raise(strands_[strand], other.strands_[strand], aspects);
  })();
  drop_overtaken_leads();
  for (Lead lead : other.leads_) {
    lead.aspects &= aspects;
    if (lead.aspects != 0) add_lead(lead);
  }
}

void Horizon::join_timelines(const Horizon& other) {
  if (timelines_.size() < other.timelines_.size()) timelines_.resize(other.timelines_.size());
  std::ranges::transform(other.timelines_, timelines_, timelines_.begin(),
                         [](Time a, Time b) { return std::max(a, b); });
}

// The channels of narrower fences are cut back too, or the next relaxed signal would pass them on.
void Horizon::keep_fenced(Channel channel) {
  const int first = kDomains * static_cast<int>(channel);
  const Aspects narrower = (1U << first) - 1;
  for (Times& times : strands_)
    for (int i = 0; i < first; ++i) times[i] = times[first + i % kDomains];
  for (Lead& lead : leads_)
    lead.aspects =
        (lead.aspects & ~narrower) | ((lead.aspects >> first & kSeen) * kEveryChannel & narrower);
  std::erase_if(leads_, [](const Lead& lead) { return lead.aspects == 0; });
}

void Horizon::meet(const Horizon& other) {
  timelines_.resize(std::min(timelines_.size(), other.timelines_.size()));
  std::ranges::transform(timelines_, other.timelines_, timelines_.begin(),
                         [](Time a, Time b) { return std::min(a, b); });

  // Both often have a lead as it is, as the warps of one role do.
  const auto has = [](const Horizon& horizon, const Lead& lead) {
    return std::ranges::any_of(horizon.leads_, [&](const Lead& own) {
      return own.strand == lead.strand && own.time == lead.time && own.lanes == lead.lanes &&
             own.aspects == lead.aspects;
    });
  };
  std::vector<Lead> common;
  const auto meet_whole = [&](const Lead& lead, const std::vector<Times>& strands) {
    const auto& [strand, time, lanes, aspects] = lead;
    if (strand >= strands.size()) return;
    const Aspects behind = aspects & earlier_than(strands[strand], time);
    if (behind != aspects) common.push_back({strand, time, lanes, aspects & ~behind});
    for (int aspect : Each(behind)) {
      if (strands[strand][aspect] >
          std::min(strands_[strand][aspect], other.strands_[strand][aspect]))
        common.push_back({strand, strands[strand][aspect], lanes, kAspectBits[aspect]});
    }
  };
  for (const Lead& lead : other.leads_)
    if (!has(*this, lead)) meet_whole(lead, strands_);
  std::erase_if(leads_, [&](const Lead& a) {
    if (has(other, a)) return false;
    meet_whole(a, other.strands_);
    for (const Lead& b : std::ranges::equal_range(other.leads_, a.strand, {}, &Lead::strand))
      common.push_back(
          {a.strand, std::min(a.time, b.time), a.lanes & b.lanes, a.aspects & b.aspects});
    return true;
  });

  strands_.resize(std::min(strands_.size(), other.strands_.size()));
  vectorized([&] {
    for (size_t strand = 0; strand < strands_.size(); ++strand) {
      Times least;
      for (int i = 0; i < kAspects; ++i)
        least[i] = std::min(strands_[strand][i], other.strands_[strand][i]);
      strands_[strand] = least;
    }
  })();
  for (const Lead& lead : common)
    if (lead.lanes != 0 && lead.aspects != 0) add_lead(lead);
}

}  // namespace ww::sim
