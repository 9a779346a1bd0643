#include "runtime/sim/check/clock.h"

namespace ww::sim {

void Clock::fence(Aspects channels, const Fenced& fenced) {
  const Aspects into = channels & fenced.domains;
  const auto [first, end] = fenced.not_in_peers;
  copy_seen(into, {0, first});
  copy_seen(into & ~aspects_of(Domain::peer_shared), {first, end});
  copy_seen(into, {end});
  if ((into & aspects_of(Channel::proxy_fence) & aspects_of(Domain::global)) != 0)
    others_proxy_fenced_.join(others_);
}

void Clock::join(const Clock& other, Aspects aspects) {
  Horizon::join(other, aspects);
  if ((aspects & aspects_of(Domain::global)) == 0) return;
  others_.join(other.others_);
  unacquired_.join(other.unacquired_);
  others_proxy_fenced_.join(other.others_proxy_fenced_);
}

Clock Clock::leaving(ClusterId home) const {
  Clock result;
  result.others_ = others_;
  result.unacquired_ = unacquired_;
  result.others_proxy_fenced_ = others_proxy_fenced_;
  result.others_.learn(home, *this);
  if (knows(kPreviousKernelEnded)) result.learn(kPreviousKernelEnded);
  return result;
}

Clock Clock::entering(ClusterId home) const {
  Clock result = *this;
  if (const Horizon* own = others_.find(home)) result.Horizon::join(*own);
  return result;
}

}  // namespace ww::sim
