// Direct: every member sends each part straight to its owner, who adds in the team's order and sends the result
// straight back. One round and n - 1 messages per owner each way. Peers are staggered so that no owner is everyone's
// first.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {

Data direct_reduce_scatter(Builder& build, const Team& team, const Parts& parts, Data input, const Target& target) {
  for (int distance = 1; distance < team.size; ++distance) {
    int owner = team.neighbour(distance);
    if (parts.is_owner(owner)) build.send(team.rank(owner), kInwardTag, input.slice(parts.of(owner)));
  }
  if (!parts.is_owner(team.self)) return no_data();
  Data own = input.slice(parts.of(team.self));
  for (int member = 0; member < team.size; ++member) {
    if (member == team.self) {
      build.add_operand(own);
    } else {
      build.receive_operand(team.rank(member), kInwardTag, own.bytes);
    }
  }
  return build.reduce(target);
}

Ready direct_all_gather(Builder& build, const Team& team, const Parts& parts, Data own, Data output) {
  if (parts.is_owner(team.self)) {
    if (own.bytes == 0) own.ready = build.funnel(own.ready);
    for (int distance = 1; distance < team.size; ++distance) {
      build.send(team.rank(team.neighbour(distance)), kOutwardTag, own);
    }
  }
  Ready received = Ready::kNow;
  for (int distance = 1; distance < team.size; ++distance) {
    int owner = team.neighbour(-distance);
    if (!parts.is_owner(owner)) continue;
    received = build.both(received, build.receive(team.rank(owner), kOutwardTag, output.slice(parts.of(owner))).ready);
  }
  return received;
}

}  // namespace sennit::algorithms
