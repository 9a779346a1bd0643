#include "runtime/sim/machine/tensor_memory.h"

#include "runtime/sim/check/conflict.h"

namespace ww::sim {

TensorMemory::TensorMemory(int warps_per_cta)
    : shadow(Memory::tensor, warps_per_cta), columns_(kColumns) {}

std::optional<int> TensorMemory::find_room(int columns, bool exclusive) const {
  if (allocations_.empty()) return 0;
  if (exclusive || allocations_.begin()->second.exclusive) return std::nullopt;
  int first = 0;
  for (const auto& [start, allocation] : allocations_) {
    if (first + columns <= start) break;
    first = std::max(first, (start + allocation.columns + columns - 1) / columns * columns);
  }
  return first + columns <= kColumns ? std::optional(first) : std::nullopt;
}

void TensorMemory::allocate(const Warp& warp, int first, int columns, bool exclusive) {
  if (relinquished_)
    warp.report(Rule::tmem_allocation, kAllLanes,
                "tensor memory is allocated after the CTA gave up its permit to",
                "relinquish the permit after the last allocation");
  if (columns > last_request_)
    warp.report(Rule::tmem_allocation, kAllLanes,
                message("an allocation of {} columns follows one of {}", columns, last_request_),
                "make the largest allocation first");
  last_request_ = columns;
  allocations_[first] = {columns, warp.witness(kAllLanes), exclusive};
  if (columns > std::ssize(columns_)) columns_.resize(columns);
}

bool TensorMemory::free(const Warp& warp, int first, int columns, bool exclusive) {
  const auto found = allocations_.find(first);
  if (found != allocations_.end() && found->second.columns == columns) {
    if (found->second.exclusive != exclusive)
      warp.report(Rule::tmem_allocation, kAllLanes,
                  "only one of tcgen05.alloc and its tcgen05.dealloc is .exclusive",
                  "give it to both or to neither");
    allocations_.erase(found);
    last_freer_ = warp.witness(kAllLanes);
    return true;
  }
  Report report{Rule::tmem_allocation,
                message("tensor memory columns {} to {} are freed, but are not an allocation",
                        first, first + columns - 1),
                {{warp.witness(kAllLanes), "frees them"}},
                {},
                "one warp of the CTA frees each allocation, once, with its address and size"};
  if (found != allocations_.end())
    report.mentions.push_back({found->second.who, message("allocated {}", found->second.columns)});
  if (found == allocations_.end() && last_freer_) {
    report.message =
        message("tensor memory columns {} to {} are freed twice, or were never allocated", first,
                first + columns - 1);
    report.mentions.push_back({*last_freer_, "freed tensor memory before"});
  }
  warp.report(std::move(report));
  return false;
}

void TensorMemory::require_allocated(const Warp& warp, Lanes lanes, int first, int columns) const {
  const int end = first + columns;
  if (first < 0 || end > std::ssize(columns_))
    warp.fault(Rule::out_of_bounds, lanes,
               message("columns {} to {} are accessed, but tensor memory has {}", first, end - 1,
                       columns_.size()));
  int covered = first;
  for (const auto& [start, allocation] : allocations_)
    if (start <= covered) covered = std::max(covered, start + allocation.columns);
  if (covered >= end) return;

  Report report{Rule::out_of_bounds,
                message("tensor memory column {} is accessed, but is not allocated", covered),
                {{warp.witness(lanes), "accesses it"}},
                {},
                "allocate enough columns, and synchronise before reading the allocation's address"};
  if (last_freer_) {
    report.rule = Rule::tmem_in_use;
    report.message = message("tensor memory column {} is accessed after it was freed", covered);
    report.mentions.push_back({*last_freer_, "freed it"});
    report.fix = kFreeTensorMemoryLast;
  }
  warp.report(std::move(report));
}

void TensorMemory::check_all_freed(Reports& reports) const {
  for (const auto& [first, allocation] : allocations_)
    reports.add(
        {Rule::tmem_allocation,
         message("the CTA exits without freeing {} columns of tensor memory", allocation.columns),
         {{allocation.who, "allocated them"}},
         {},
         "free them with tcgen05.dealloc before the CTA ends"});
}

int TensorMemory::allocated_columns() const {
  int total = 0;
  for (const auto& [first, allocation] : allocations_) total += allocation.columns;
  return total;
}

}  // namespace ww::sim
