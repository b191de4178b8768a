// Two levels: a direct reduce-scatter onto the first few ranks of each host, an all-reduce of each of these lanes
// across the hosts, and a direct all-gather within each host. A host's NICs carry what one rank's would, however many
// ranks it has.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {

void two_level_all_reduce(Builder& build, Data input, Data output) {
  const Plan& plan = build.plan();
  Team local = build.this_host();
  int lane = local.self;
  Parts lanes(input.bytes, build.element_bytes(), local.size, plan.owners);

  Data own = direct_reduce_scatter(build, local, lanes, input, partial_sum());
  if (lanes.is_owner(lane)) {
    Team across = build.lane_across_hosts(lane);
    auto all_reduce_lane = plan.algorithm == Algorithm::kTwoLevel ? radix_all_reduce : exchange_all_reduce;
    own = all_reduce_lane(build, across, plan.radix, own, output.slice(lanes.of(lane)));
  }
  direct_all_gather(build, local, lanes, own, output);
}

}  // namespace sennit::algorithms
