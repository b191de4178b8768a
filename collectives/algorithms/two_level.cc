// Two levels: a direct reduce-scatter onto the first few ranks of each host, an all-reduce of each of these lanes
// across the hosts, and a direct all-gather within each host. A host's NICs carry what one rank's would, however many
// ranks it has.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {

void two_level_all_reduce(Builder& build, Data input, Data output) {
  const Layout& layout = build.layout();
  const Plan& plan = build.plan();
  std::span<const int> by_host = layout.by_host;
  int host = layout.host_of[build.rank()];
  int start = layout.host_starts[host];
  int lane = layout.position_of[build.rank()] - start;
  Team local{layout.host_starts[host + 1] - start, lane, by_host.subspan(start), {}};
  Parts lanes(input.bytes, build.element_bytes(), local.size, plan.owners);

  Data own = direct_reduce_scatter(build, local, lanes, input, partial_sum());
  if (lanes.is_owner(lane)) {
    Team across{layout.hosts, host, by_host.subspan(lane), layout.host_starts};
    auto all_reduce_lane = plan.algorithm == Algorithm::kTwoLevel ? radix_all_reduce : exchange_all_reduce;
    own = all_reduce_lane(build, across, plan.radix, own, output.slice(lanes.of(lane)));
  }
  direct_all_gather(build, local, lanes, own, output);
}

}  // namespace sennit::algorithms
