#include "runtime/sim/check/crowd.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace ww::sim {
namespace {

__extension__ using Wide = unsigned __int128;  // Cells, for a template's argument

// Is shown one actor's records, the latest first. What a lane has touched again needs no record of
// the time before.
class Thinner {
 public:
  explicit Thinner(std::vector<Record>& kept) : kept_(kept) {}

  void show(Record record) {
    Access& access = record.access;
    if (!is_on_strand(access.path)) {
      record.cells &= ~std::exchange(by_lane_[0], by_lane_[0] | record.cells);
    } else if (access.lane_shift != Access::kShared) {
      Wide& touched = by_turns_[{access.who.lanes, access.lane_shift, access.origin}];
      record.cells &= ~std::exchange(touched, touched | record.cells);
    } else if (!access.writes || access.reads) {
      return show_each_lane(record);
    } else {
      // Lanes that store together speak for each other, so they stay together.
      Wide& touched = by_turns_[{access.who.lanes, Access::kShared, 0}];
      record.cells &= ~std::exchange(touched, touched | record.cells);
    }
    if (record.cells != 0) kept_.push_back(record);
  }

 private:
  void show_each_lane(Record record) {
    Lanes& lanes = record.access.who.lanes;
    for (int lane : Each(lanes)) {
      const Cells fresh = record.cells & ~by_lane_[lane];
      by_lane_[lane] |= record.cells;
      if (Record* alike = latest_like(record.access, lane)) alike->cells |= fresh;
      if (fresh == 0 || latest_like(record.access, lane) != nullptr) lanes &= ~lane_bit(lane);
    }
    if (lanes == 0) return;
    kept_.push_back(record);
    if (std::has_single_bit(lanes)) latest_[first_lane(lanes)] = kept_.size();
  }

  Record* latest_like(const Access& access, int lane) {
    if (latest_[lane] == 0) return nullptr;
    Record& latest = kept_[latest_[lane] - 1];
    const bool is_alike =
        latest.access.time == access.time && latest.access.who.site == access.who.site;
    return is_alike ? &latest : nullptr;
  }

  std::vector<Record>& kept_;
  std::array<Wide, kWarpSize> by_lane_{};
  PerLane<size_t> latest_{};  // each lane's last record of its own, counted from 1
  std::map<std::tuple<Lanes, uint8_t, uint8_t>, Wide> by_turns_;
};

}  // namespace

void Crowd::thin_out(const IsSettled& is_settled) {
  if (records.size() < 2 * size_when_thinned) return;
  const auto actor_of = [](const Record& record) {
    return std::pair(record.access.who.cluster, record.access.actor);
  };
  std::ranges::stable_sort(records, {}, actor_of);

  std::vector<Record> kept;
  Wide settled = 0;
  for (auto next = records.rbegin(); next != records.rend();) {
    Thinner thinner(kept);
    for (const auto actor = actor_of(*next); next != records.rend() && actor_of(*next) == actor;
         ++next) {
      if (!is_settled(next->access))
        thinner.show(*next);
      else if ((next->cells & ~std::exchange(settled, settled | next->cells)) != 0)
        kept.push_back(*next);
    }
  }
  records.assign(kept.rbegin(), kept.rend());
  size_when_thinned = records.size();
}

}  // namespace ww::sim
