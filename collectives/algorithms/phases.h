#pragma once

#include "collectives/algorithms/builder.h"

// The phases that collectives are made of. A reduce-scatter returns this rank's reduced part, and an all-gather
// starts from it, so an all-reduce is one after the other. `parts` index into `input` and `output`.
//
// No all-gather receive waits for anything. In place it overwrites input, but its data cannot exist before that input
// has been read.
namespace sennit::algorithms {

// Members that own nothing get back no bytes.
Data direct_reduce_scatter(Builder& build, const Team& team, const Parts& parts, Data input, const Target& target);
// Returns the receives.
Ready direct_all_gather(Builder& build, const Team& team, const Parts& parts, Data own, Data output);

// The parts must lie one after another, and `own` must be in its place in `output`. Returns the filled output.
Data radix_reduce_scatter(Builder& build, const Team& team, int radix, const Parts& parts, Data input,
                          const Target& target);
Data radix_all_gather(Builder& build, const Team& team, int radix, const Parts& parts, Data own, Data output);
Data radix_all_reduce(Builder& build, const Team& team, int radix, Data input, Data output);

// Over all ranks, host after host. The parts are by rank.
Data ring_reduce_scatter(Builder& build, const Parts& parts, Data input, const Target& target);
void ring_all_gather(Builder& build, const Parts& parts, Data own, Data output);

// One-shot if the radix is the team's size.
Data exchange_all_reduce(Builder& build, const Team& team, int radix, Data input, Data output);

void two_level_all_reduce(Builder& build, Data input, Data output);
void served_all_reduce(Builder& build);

// Over all ranks.
struct Tree {
  int root = 0;
  int children = 1;  // the most that a rank has
};

// Only the root gets back the total, and only its `own` is used.
Data tree_reduce(Builder& build, Tree tree, Data input, const Target& target);
void tree_broadcast(Builder& build, Tree tree, Data own, Data output);

// Leaves in `verdict` the servers that any rank had given up after its `ready`, and makes the schedule have a sequel.
void tree_vote(Builder& build, Tree tree, Data verdict, Ready ready);

// Whole collectives.
void all_reduce(Builder& build);
void reduce_scatter(Builder& build);
void all_gather(Builder& build);
void broadcast(Builder& build);
void reduce(Builder& build);
void gather(Builder& build);
void scatter(Builder& build);
void all_to_all(Builder& build);
void barrier(Builder& build);

}  // namespace sennit::algorithms
