#include "runtime/sim/trace.h"

namespace ww::sim {
namespace {

constexpr size_t kMaxEntries = 100'000;

}  // namespace

Trace::Entry* Trace::latest_of(const Witness& who) {
  const auto found = latest_.find(who.warp);
  return found != latest_.end() ? &entries_[found->second] : nullptr;
}

Trace::Entry* Trace::add(Activity activity, const Witness& who, std::string subject) {
  // A signal may be one that the warp left to the hardware some time ago.
  if (activity != Activity::signal) pass(who);
  if (entries_.size() == kMaxEntries) return nullptr;
  if (activity != Activity::signal) latest_[who.warp] = entries_.size();
  return &entries_.emplace_back(Entry{activity, who, std::move(subject), steps_++});
}

void Trace::start(Activity activity, const Witness& who, std::string subject, Event end) {
  for (auto [at, last] = open_.equal_range({end.timeline, end.time}); at != last; ++at) {
    const Entry& open = entries_[at->second];
    if (open.who.site == who.site && open.subject == subject) return;
  }
  if (add(activity, who, std::move(subject)) != nullptr)
    open_.emplace(std::pair(end.timeline, end.time), entries_.size() - 1);
}

void Trace::finish(Event end) {
  const auto first = open_.lower_bound({end.timeline, 0});
  const auto last = open_.upper_bound({end.timeline, end.time});
  if (first == last) return;
  for (auto at = first; at != last; ++at) entries_[at->second].end = steps_;
  ++steps_;
  open_.erase(first, last);
}

void Trace::note(Activity activity, const Witness& who, std::string subject) {
  Entry* last =
      activity == Activity::signal && !entries_.empty() ? &entries_.back() : latest_of(who);
  if (last != nullptr && last->activity == activity && last->who.warp == who.warp &&
      last->who.site == who.site && last->subject == subject)
    last->who.lanes |= who.lanes;
  else if (Entry* entry = add(activity, who, std::move(subject)))
    entry->end = entry->begin;
}

void Trace::wait(const Witness& who, std::string subject) {
  const Entry* last = latest_of(who);
  if (last == nullptr || last->end || last->who.site != who.site || last->subject != subject)
    add(Activity::wait, who, std::move(subject));
}

void Trace::pass(const Witness& who) {
  Entry* last = latest_of(who);
  if (last != nullptr && last->activity == Activity::wait && !last->end)
    last->end = last->begin + 1 == steps_ ? last->begin : steps_++;
}

}  // namespace ww::sim
