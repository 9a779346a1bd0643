#include "runtime/cudart/streams.h"

#include <algorithm>
#include <ranges>

namespace ww::cudart {
namespace {

// How far back to look for an operation that a loop repeats.
constexpr size_t kLongestLoop = 64;

const Clock& start_of(const Stream& stream, const Operation& operation) {
  return operation.starts_early && stream.early_clock ? *stream.early_clock : stream.clock;
}

bool does_the_same(const Operation& a, const Operation& b) {
  const auto same = [](const sim::Traffic& x, const sim::Traffic& y) {
    return x.manner == y.manner && x.bytes == y.bytes;
  };
  return a.kernel == b.kernel && a.call == b.call &&
         (a.traffic == b.traffic || std::ranges::equal(*a.traffic, *b.traffic, same));
}

}  // namespace

uint64_t Clock::tick(size_t stream) {
  times_.resize(std::max(times_.size(), stream + 1));
  return ++times_[stream];
}

void Clock::join(const Clock& other) {
  times_.resize(std::max(times_.size(), other.times_.size()));
  for (size_t i = 0; i < other.times_.size(); ++i) times_[i] = std::max(times_[i], other.times_[i]);
}

void Stream::wait_for(const Clock& other) {
  clock.join(other);
  if (early_clock) early_clock->join(other);
}

Streams::Streams() { create("the default stream", false); }

Stream& Streams::create(std::string name, bool is_blocking) {
  return streams_.emplace_back(Stream{streams_.size(), std::move(name), is_blocking});
}

const Clock& Streams::reach(Stream& stream) {
  stream.wait_for(host_);
  if (stream.is_blocking) stream.wait_for(legacy().clock);
  if (&stream == &legacy())
    for (const Stream& other : streams_)
      if (other.is_blocking) stream.wait_for(other.clock);
  return stream.clock;
}

std::vector<Overlap> Streams::overlaps(Stream& stream, const Operation& operation) {
  reach(stream);
  const Clock& start = start_of(stream, operation);
  std::vector<Overlap> found;
  for (const size_t number : busy_)
    for (const Operation& earlier : std::views::reverse(streams_[number].pending)) {
      if (earlier.time <= start.of(number)) break;
      found.push_back({streams_[number], earlier, earlier.time <= stream.clock.of(number)});
    }
  return found;
}

void Streams::append(Stream& stream, Operation operation) {
  reach(stream);
  // What a kernel knew when it let the next one start.
  std::optional<Clock> at_trigger;
  if (operation.kernel != nullptr)
    at_trigger = operation.waits_before_trigger ? stream.clock : start_of(stream, operation);
  stream.early_clock = std::move(at_trigger);
  operation.time = stream.clock.tick(stream.number);

  // Whatever could overlap an operation could overlap its repeat too.
  std::deque<Operation>& pending = stream.pending;
  const auto repeated = std::find_if(
      pending.end() - static_cast<ptrdiff_t>(std::min(pending.size(), kLongestLoop)), pending.end(),
      [&](const Operation& earlier) { return does_the_same(earlier, operation); });
  if (repeated != pending.end()) pending.erase(repeated);
  pending.push_back(std::move(operation));
  busy_.insert(stream.number);
}

void Streams::host_waits_for(const Clock& clock) {
  host_.join(clock);
  for (auto next = busy_.begin(); next != busy_.end();) {
    std::deque<Operation>& pending = streams_[*next].pending;
    while (!pending.empty() && pending.front().time <= host_.of(*next)) pending.pop_front();
    next = pending.empty() ? busy_.erase(next) : std::next(next);
  }
}

void Streams::host_waits_for_all() {
  Clock all;
  for (const size_t number : busy_) all.join(streams_[number].clock);
  host_waits_for(all);
}

}  // namespace ww::cudart
