// Tree: a heap of the ranks, counted host after host from the root. A rank adds its children's sums to its own input,
// or passes its parent's data on. log_k(n) rounds and n - 1 messages in all. With n - 1 children it is a star, with one
// a chain.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

class Node {
 public:
  Node(const Builder& build, Tree tree)
      : team_(build.everyone_by_host()),
        children_(tree.children),
        root_(build.position_of(tree.root)),
        index_(team_.neighbour(-root_)) {}

  bool is_root() const { return index_ == 0; }
  int parent() const { return rank_at((index_ - 1) / children_); }

  template <class Visit>
  void for_each_child(Visit visit) const {
    int64_t first = index_ * children_ + 1;
    for (int64_t child = first; child < std::min<int64_t>(first + children_, team_.size); ++child)
      visit(rank_at(child));
  }

 private:
  int rank_at(int64_t index) const { return team_.rank(static_cast<int>((index + root_) % team_.size)); }

  Team team_;
  int children_;
  int root_;
  int64_t index_;
};

}  // namespace

Data tree_reduce(Builder& build, Tree tree, Data input, const Target& target) {
  Node node(build, tree);
  build.add_operand(input);
  node.for_each_child([&](int child) { build.receive_operand(child, kInwardTag, input.bytes); });
  if (node.is_root()) return build.reduce(target);
  build.send(node.parent(), kInwardTag, build.reduce(partial_sum()));
  return no_data();
}

void tree_broadcast(Builder& build, Tree tree, Data own, Data output) {
  Node node(build, tree);
  Data data = node.is_root() ? own : build.receive(node.parent(), kOutwardTag, output);
  node.for_each_child([&](int child) { build.send(child, kOutwardTag, data); });
}

void tree_vote(Builder& build, Tree tree, Data verdict, Ready ready) {
  Node node(build, tree);
  node.for_each_child([&](int child) { build.receive_operand(child, kInwardTag, verdict.bytes); });
  Data ballot = build.tally((node.is_root() ? verdict : build.scratch(verdict.bytes)).after(ready));
  if (!node.is_root()) build.send(node.parent(), kInwardTag, ballot);
  tree_broadcast(build, tree, ballot, verdict);
}

}  // namespace sennit::algorithms
