// Ring: each part travels once round the ranks, gaining one contribution per hop, and then once more as a result.
// n - 1 rounds of one message each way. Ranks are ordered by host, so a host's NICs carry one stream in and one out.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

int rank_at(const Team& ring, int distance) { return ring.rank(ring.neighbour(distance)); }

}  // namespace

Data ring_reduce_scatter(Builder& build, const Parts& parts, Data input, const Target& target) {
  Team ring = build.everyone_by_host();
  Data sum = input.slice(parts.of(rank_at(ring, -1)));
  for (int hop = 1; hop < ring.size; ++hop) {
    uint32_t tag = kFirstRingTag + hop;
    build.send(rank_at(ring, 1), tag, sum);
    Data own = input.slice(parts.of(rank_at(ring, -hop - 1)));
    build.receive_operand(rank_at(ring, -1), tag, own.bytes);
    build.add_operand(own);
    sum = build.reduce(hop == ring.size - 1 ? target : partial_sum());
  }
  return sum;
}

void ring_all_gather(Builder& build, const Parts& parts, Data own, Data output) {
  Team ring = build.everyone_by_host();
  Data newest = own;
  for (int hop = 1; hop < ring.size; ++hop) {
    uint32_t tag = kFirstRingTag + ring.size + hop;
    build.send(rank_at(ring, 1), tag, newest);
    newest = build.receive(rank_at(ring, -1), tag, output.slice(parts.of(rank_at(ring, -hop))));
  }
}

}  // namespace sennit::algorithms
