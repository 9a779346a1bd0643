// Happens-before, as vector clocks. A Clock is the Horizon of its own cluster, and apart from that
// what it knows of others, which is nearly always nothing.
#pragma once

#include "runtime/sim/check/horizon.h"
#include "runtime/sim/check/other_clusters.h"

namespace ww::sim {

// The threads with which a strong access or a fence can synchronise. A weak access has none.
enum class Scope : uint8_t { none, cta, cluster, gpu };

constexpr Channel fence_channel(Scope scope) { return static_cast<Channel>(scope); }

// What griddepcontrol.wait learns. It has this number in every cluster.
constexpr Event kPreviousKernelEnded{0, 1};

// The accesses that a fence orders.
struct Fenced {
  Aspects domains = kAllAspects;
  // These strands' accesses to a peer's shared memory are left out.
  Strands not_in_peers{0, 0};
};

class Clock : public Horizon {
 public:
  [[nodiscard]] const OtherClusters& others() const { return others_; }
  // What was known of them at the last fence.proxy.async of global memory.
  [[nodiscard]] const OtherClusters& others_proxy_fenced() const { return others_proxy_fenced_; }

  // What would be known of them too, if drawing a ticket from a counter were an acquire.
  [[nodiscard]] const OtherClusters& unacquired() const { return unacquired_; }
  void draw_ticket(const Clock& released) { unacquired_.join(released.others_); }

  void fence(Aspects channels, const Fenced& fenced);
  void join(const Clock& other, Aspects aspects = kAllAspects);

  // A clock kept in global memory belongs to no cluster. These convert to and from that form.
  [[nodiscard]] Clock leaving(ClusterId home) const;
  [[nodiscard]] Clock entering(ClusterId home) const;

 private:
  OtherClusters others_, others_proxy_fenced_, unacquired_;
};

}  // namespace ww::sim
