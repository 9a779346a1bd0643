#include "runtime/cudart/races.h"

#include "runtime/cudart/errors.h"
#include "runtime/cudart/kernel.h"

namespace ww::cudart {
namespace {

using sim::Manner;
using sim::Traffic;

bool can_conflict(const Manner& earlier, const Manner& later, bool only_before_wait) {
  if (!(earlier.writes || later.writes) || (earlier.is_strong && later.is_strong)) return false;
  // A trigger makes no write visible, but the reads before it have happened.
  return !only_before_wait || (later.before_wait && (earlier.writes || earlier.after_trigger));
}

// Two kernels that synchronise through a flag are ordered by more than their streams.
bool signals(const Operation& earlier, const Operation& later, bool only_before_wait) {
  for (const Traffic& sent : *earlier.traffic)
    if (sent.manner.may_release)
      for (const Traffic& seen : *later.traffic)
        if (seen.manner.is_strong && seen.manner.reads &&
            (seen.manner.before_wait || !only_before_wait) &&
            sent.bytes.first_in_common(seen.bytes))
          return true;
  return false;
}

std::string_view noun_of(const Traffic& traffic) {
  return traffic.manner.writes ? "write" : "read";
}

std::string name_of(const Operation& operation) {
  return operation.kernel != nullptr ? operation.kernel->name : std::string(operation.call.name);
}

Party party_of(const Operation& operation, const Stream& stream, const Traffic& traffic) {
  Party party = Party::host(message("{} on {}", name_of(operation), stream.name),
                            operation.verb.empty() ? message("{}s it", noun_of(traffic))
                                                   : message("{} it", operation.verb),
                            operation.kernel != nullptr ? Call{} : operation.call);
  party.place.touch = traffic.manner.writes ? sim::Touch::write : sim::Touch::read;
  party.place.line = traffic.line;
  if (operation.kernel != nullptr) party.ptx = operation.kernel->ptx_at(traffic.line.ptx_line);
  return party;
}

std::string name_of(uint64_t address, const Memory& memory) {
  const Allocation* allocation = memory.holding(address);
  if (allocation == nullptr) return message("address {:#x}", address);
  return message("byte {} of {}", address - allocation->address(), allocation->name);
}

Finding explain(const Overlap& earlier, const Traffic& first, const Traffic& second,
                const std::string& subject) {
  const std::string other = name_of(earlier.operation);
  if (earlier.only_before_wait)
    return {
        .rule = info_of(sim::Rule::early_access),
        .message = message("{} is {} before griddepcontrol.wait, while {} may still {} it", subject,
                           second.manner.writes ? "written" : "read", other, noun_of(first)),
        .fix = "call cudaGridDependencySynchronize() first"};
  if (earlier.operation.is_staged)
    return {.rule = kUnfinishedCopy,
            .message = message("{} may not have arrived: {} from pageable memory can return "
                               "before its data is on the device",
                               subject, other),
            .fix = "copy on the stream that uses the data, or synchronise after the copy"};
  return {.rule = info_of(sim::Rule::data_race),
          .message = message("race on {}: nothing orders this {} after the {} by {}", subject,
                             noun_of(second), noun_of(first), other),
          .fix =
              "use one stream, or record an event after the first and make the other stream "
              "wait for it"};
}

}  // namespace

Party launcher_of(const Operation& launch, const Stream& stream) {
  return Party::host("the host", message("launches {} on {}", name_of(launch), stream.name),
                     launch.call);
}

std::vector<Finding> races_between(const Overlap& earlier, const Stream& stream,
                                   const Operation& later, const Memory& memory) {
  std::vector<Finding> races;
  if (signals(earlier.operation, later, earlier.only_before_wait)) return races;
  for (const Traffic& second : *later.traffic)
    for (const Traffic& first : *earlier.operation.traffic) {
      if (!can_conflict(first.manner, second.manner, earlier.only_before_wait)) continue;
      const auto address = first.bytes.first_in_common(second.bytes);
      if (!address) continue;
      Finding& race =
          races.emplace_back(explain(earlier, first, second, name_of(*address, memory)));
      race.parties = {party_of(later, stream, second),
                      party_of(earlier.operation, earlier.stream, first)};
      if (earlier.operation.kernel != nullptr)
        race.parties.push_back(launcher_of(earlier.operation, earlier.stream));
      if (later.kernel != nullptr) race.parties.push_back(launcher_of(later, stream));
      break;  // one for each line of the later is enough
    }
  return races;
}

}  // namespace ww::cudart
