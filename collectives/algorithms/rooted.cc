// Broadcast, reduce, gather and scatter. The split forms divide a block among the other ranks, who finish the job
// among themselves: every rank then moves the buffer once each way, in two rounds.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

bool is_root(const Builder& build) { return build.rank() == build.shape().root; }

Tree tree_of(const Builder& build) {
  return {build.shape().root, build.plan().algorithm == Algorithm::kTree ? build.plan().radix : build.size() - 1};
}

Parts parts_of_others(const Builder& build, uint64_t bytes) {
  return {bytes, build.element_bytes(), build.size(), build.size() - 1, (build.shape().root + 1) % build.size()};
}

template <class Visit>
void for_each_other(const Builder& build, Visit visit) {
  for (int distance = 1; distance < build.size(); ++distance) visit(build.everyone().neighbour(distance));
}

// This block's piece of a rank's share in the root's buffer.
Extent piece_for(const Builder& build, int rank) {
  Extent piece = build.piece_of(build.shape().count);
  return {rank * build.shape().count * build.element_bytes() + piece.offset, piece.bytes};
}

void split_broadcast(Builder& build, Data input, Data output) {
  int root = build.shape().root;
  Parts parts = parts_of_others(build, input.bytes);
  if (is_root(build)) {
    for_each_other(build, [&](int peer) { build.send(peer, kOutwardTag, input.slice(parts.of(peer))); });
  }
  // The others hear from each other anyway; only the root needs telling.
  tree_reduce(build, tree_of(build), no_data(), partial_sum());
  if (is_root(build)) return;
  Data own = build.receive(root, kOutwardTag, output.slice(parts.of(build.rank())));
  for_each_other(build, [&](int peer) {
    if (peer == root) return;
    build.send(peer, kOutwardTag, own);
    build.receive(peer, kOutwardTag, output.slice(parts.of(peer)));
  });
}

void split_reduce(Builder& build, Data input, Data output) {
  Parts parts = parts_of_others(build, input.bytes);
  Data own = direct_reduce_scatter(build, build.everyone(), parts, input, {true, std::nullopt, false});
  if (is_root(build)) {
    for_each_other(build, [&](int peer) { build.receive(peer, kOutwardTag, output.slice(parts.of(peer))); });
  } else {
    build.send(build.shape().root, kOutwardTag, own);
  }
}

// The root has nobody to wait for before it sends to the only other rank, so the two directions may cross.
bool root_goes_first(const Builder& build) { return build.size() == 2 && is_root(build); }

// Data that only leaves the root would let a rank end before another has started. So arrivals travel to the root
// first, without bytes and in block 0 alone, and `spread` is given the moment at which all have come.
template <class Spread>
void await_and_spread(Builder& build, Spread spread) {
  if (root_goes_first(build)) spread(Ready::kNow);
  Ready arrived = tree_reduce(build, tree_of(build), no_data(), partial_sum()).ready;
  if (!root_goes_first(build)) spread(build.funnel(arrived));
}

// Likewise for data that only reaches the root: `collect` returns the moment at which the root has heard from all.
template <class Collect>
void collect_and_release(Builder& build, Collect collect) {
  if (root_goes_first(build)) tree_broadcast(build, tree_of(build), no_data(), no_data());
  Ready heard = collect();
  if (!root_goes_first(build) && build.block() == 0) {
    tree_broadcast(build, tree_of(build), no_data(build.funnel(heard)), no_data());
  }
}

}  // namespace

void broadcast(Builder& build) {
  Extent block = build.piece_of(build.shape().count);
  Data input = input_at(block);
  Data output = output_at(block);
  if (build.plan().algorithm == Algorithm::kSplit) {
    split_broadcast(build, input, output);
  } else {
    Tree tree = tree_of(build);
    await_and_spread(build, [&](Ready arrived) { tree_broadcast(build, tree, input.after(arrived), output); });
  }
  if (is_root(build) && !build.shape().in_place) build.copy(input, output);
}

void reduce(Builder& build) {
  Extent block = build.piece_of(build.shape().count);
  Data input = input_at(block);
  Data output = output_at(block);
  if (build.plan().algorithm == Algorithm::kSplit) {
    split_reduce(build, input, output);
    return;
  }
  collect_and_release(build, [&] {
    if (build.plan().algorithm == Algorithm::kTree) {
      return tree_reduce(build, tree_of(build), input, total_into(output)).ready;
    }
    Parts whole(block.bytes, build.element_bytes(), build.size(), 1, build.shape().root);
    return direct_reduce_scatter(build, build.everyone(), whole, input, total_into(output)).ready;
  });
}

void gather(Builder& build) {
  Data input = input_at(build.piece_of(build.shape().count));
  collect_and_release(build, [&] {
    if (!is_root(build)) return build.send(build.shape().root, kInwardTag, input);
    Ready heard = Ready::kNow;
    for_each_other(build, [&](int peer) {
      heard = build.both(heard, build.receive(peer, kInwardTag, output_at(piece_for(build, peer))).ready);
    });
    return heard;
  });
  if (is_root(build) && !build.shape().in_place) build.copy(input, output_at(piece_for(build, build.rank())));
}

void scatter(Builder& build) {
  Data output = output_at(build.piece_of(build.shape().count));
  await_and_spread(build, [&](Ready arrived) {
    if (is_root(build)) {
      for_each_other(build,
                     [&](int peer) { build.send(peer, kOutwardTag, input_at(piece_for(build, peer)).after(arrived)); });
    } else {
      build.receive(build.shape().root, kOutwardTag, output);
    }
  });
  if (is_root(build) && !build.shape().in_place) build.copy(input_at(piece_for(build, build.rank())), output);
}

}  // namespace sennit::algorithms
