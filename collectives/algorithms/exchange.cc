// Exchange: from the innermost level out, a member gets the whole sum of every other group from its partner there, and
// adds them in group order, so all members compute the same bits. log_k(n) rounds of k - 1 whole buffers. With a single
// level it is the one-shot all-reduce, which adds in rank order.
#include "collectives/algorithms/level.h"
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

// Adds the sums of the level's groups as operands. Returns the sends that read the caller's input.
Ready collect_level(Builder& build, const Team& team, const Level& level, Data input) {
  Ready readers = Ready::kNow;
  Data own = input;
  if (!level.is_last()) {
    readers = collect_level(build, team, level.next(), input);
    own = build.reduce(partial_sum());
  }
  for (int distance = 1; distance < level.groups(); ++distance) {
    level.for_each_client(level.group_after(distance), [&](int client) {
      Ready sent = build.send(team.rank(client), kInwardTag, own);
      if (own.place.space == Space::kInput) readers = build.both(readers, sent);
    });
  }
  for (int group = 0; group < level.groups(); ++group) {
    if (group == level.own_group()) {
      build.add_operand(own);
    } else {
      build.receive_operand(team.rank(level.partner(group)), kInwardTag, own.bytes);
    }
  }
  return readers;
}

}  // namespace

Data exchange_all_reduce(Builder& build, const Team& team, int radix, Data input, Data output) {
  Ready readers = collect_level(build, team, Level(team, radix), build.scaled(input));
  return build.reduce(total_into(build.shape().in_place ? output.after(readers) : output));
}

}  // namespace sennit::algorithms
