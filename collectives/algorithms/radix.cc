// Radix k: at each level a member hands every other group's parts to its partner there, and adds up its own group's.
// The all-gather retraces the levels. log_k(n) rounds of k - 1 messages each way, and about as many bytes as direct.
// Halving and doubling at k = 2.
#include "collectives/algorithms/level.h"
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

Extent parts_of(const Parts& parts, const Level& level, int group) {
  return parts.of(level.begin(group), level.end(group));
}

// Given this member's own group's parts, fills in those of the level's other groups.
Ready gather_level(Builder& build, const Team& team, const Level& level, const Parts& parts, Ready own, Data output) {
  Ready filled = level.is_last() ? own : gather_level(build, team, level.next(), parts, own, output);
  Data held = output.slice(parts_of(parts, level, level.own_group())).after(filled);
  for (int distance = 1; distance < level.groups(); ++distance) {
    level.for_each_client(level.group_after(distance),
                          [&](int client) { build.send(team.rank(client), kOutwardTag, held); });
  }
  for (int distance = level.groups() - 1; distance > 0; --distance) {
    int group = level.group_after(distance);
    Data into = output.slice(parts_of(parts, level, group));
    filled = build.both(filled, build.receive(team.rank(level.partner(group)), kOutwardTag, into).ready);
  }
  return filled;
}

}  // namespace

Data radix_reduce_scatter(Builder& build, const Team& team, int radix, const Parts& parts, Data input,
                          const Target& target) {
  Data held = input;
  uint64_t held_offset = 0;
  for (Level level(team, radix);; level = level.next()) {
    auto held_for = [&](int group) {
      Extent extent = parts_of(parts, level, group);
      return held.slice({extent.offset - held_offset, extent.bytes});
    };
    for (int distance = 1; distance < level.groups(); ++distance) {
      int group = level.group_after(distance);
      build.send(team.rank(level.partner(group)), kInwardTag, held_for(group));
    }
    Data own = held_for(level.own_group());
    for (int group = 0; group < level.groups(); ++group) {
      if (group == level.own_group()) {
        build.add_operand(own);
      } else {
        level.for_each_client(group,
                              [&](int client) { build.receive_operand(team.rank(client), kInwardTag, own.bytes); });
      }
    }
    if (level.is_last()) return build.reduce(target);
    held = build.reduce(partial_sum());
    held_offset = parts_of(parts, level, level.own_group()).offset;
  }
}

Data radix_all_gather(Builder& build, const Team& team, int radix, const Parts& parts, Data own, Data output) {
  return output.after(gather_level(build, team, Level(team, radix), parts, own.ready, output));
}

Data radix_all_reduce(Builder& build, const Team& team, int radix, Data input, Data output) {
  Parts parts(input.bytes, build.element_bytes(), team.size, team.size);
  Data own = radix_reduce_scatter(build, team, radix, parts, input, total_into(output.slice(parts.of(team.self))));
  return radix_all_gather(build, team, radix, parts, own, output);
}

}  // namespace sennit::algorithms
