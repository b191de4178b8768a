#include "perf/via/exchange.h"

#include <algorithm>
#include <bit>

#include "perf/options.h"
#include "perf/traffic.h"

namespace sennit::perf {
namespace {

// Recursive doubling: a rank swaps all that it holds with the rank whose number differs in one bit.
void plan_hypercube(const Call& call, int index, Round& round) {
  uint64_t share = call.bytes();
  if (index == 0) round.own = {call.input, call.output + call.rank * share, share};
  int held = 1 << index;
  if (held >= call.ranks || share == 0) return;
  int peer = call.rank ^ held;
  const std::byte* mine = index == 0 ? call.input : call.output + (call.rank & -held) * share;
  round.sends.push_back({peer, mine, held * share});
  round.receives.push_back({peer, call.output + (peer & -held) * share, held * share});
}

uint64_t amount(const Call& call, int from, int to) {
  if (call.traffic != nullptr) return call.traffic->bytes(from, to);
  return sends_to(call.collective, call.root, call.ranks, from, to) ? call.bytes() : 0;
}

void plan_direct(const Call& call, Round& round) {
  const CollectiveTraits& shape = traits(call.collective);
  const std::byte* input = call.input;
  std::byte* output = call.output;
  for (int peer = 0; peer < call.ranks; ++peer) {
    uint64_t sent = amount(call, call.rank, peer);
    uint64_t received = amount(call, peer, call.rank);
    if (peer == call.rank) {
      round.own = {input, output, sent};
    } else {
      if (sent > 0) round.sends.push_back({peer, input, sent});
      if (received > 0) round.receives.push_back({peer, output, received});
    }
    if (shape.whole_input) input += sent;
    if (shape.whole_output) output += received;
  }
}

}  // namespace

bool is_exchange(Collective collective) {
  return !traits(collective).reduces && collective != Collective::kBroadcast && collective != Collective::kAllGather;
}

int rounds_of(const Call& call) {
  if (call.collective != Collective::kHypercube) return 1;
  return std::max(1, std::countr_zero(static_cast<unsigned>(call.ranks)));
}

void plan_round(const Call& call, int index, Round& round) {
  round.sends.clear();
  round.receives.clear();
  round.own = {};
  if (call.collective == Collective::kHypercube) {
    plan_hypercube(call, index, round);
  } else {
    plan_direct(call, round);
  }
  if (round.own.from == round.own.to) round.own.bytes = 0;
}

bool sends_to(Collective collective, int root, int ranks, int from, int to) {
  switch (collective) {
    case Collective::kGather: return root == kEveryRoot || to == root;
    case Collective::kScatter: return root == kEveryRoot || from == root;
    case Collective::kSendReceive: return to == (from + 1) % ranks;
    case Collective::kHypercube: return std::has_single_bit(static_cast<unsigned>(from ^ to));
    default: return true;
  }
}

}  // namespace sennit::perf
