#pragma once

#include <algorithm>

#include "collectives/algorithms/team.h"

namespace sennit::algorithms {

// One level of a radix algorithm: a run of members, cut into at most `radix` groups whose sizes differ by at most
// one. The next level cuts this member's own group, so any count works, and no rank is folded away.
//
// A member has one partner in every other group: the one at its own index, or round the end of a smaller group.
// Those who have it as their partner are its clients: none, one or two in each other group.
class Level {
 public:
  Level(const Team& team, int radix) : Level(0, team.size, team.self, radix) {}

  int groups() const { return groups_; }
  int own_group() const { return own_group_; }
  int group_after(int distance) const { return (own_group_ + distance) % groups_; }
  int begin(int group) const { return begin_ + group * small_ + std::min(group, large_groups_); }
  int end(int group) const { return begin(group + 1); }

  bool is_last() const { return size(own_group_) == 1; }
  Level next() const { return {begin(own_group_), size(own_group_), self_, radix_}; }

  int partner(int group) const { return begin(group) + index() % size(group); }

  template <class Visit>
  void for_each_client(int group, Visit visit) const {
    for (int member = begin(group) + index(); member < end(group); member += size(own_group_)) visit(member);
  }

  // Whether every level cuts evenly, so that partners and clients are the same.
  static bool is_regular(int members, int radix) {
    while (members > radix && members % radix == 0) members /= radix;
    return members <= radix;
  }

 private:
  Level(int first, int members, int self, int radix)
      : begin_(first),
        self_(self),
        radix_(radix),
        groups_(std::min(radix, members)),
        small_(members / groups_),
        large_groups_(members % groups_),
        own_group_(std::max((self - first) / (small_ + 1), (self - first - large_groups_) / small_)) {}

  int size(int group) const { return small_ + (group < large_groups_ ? 1 : 0); }
  int index() const { return self_ - begin(own_group_); }

  int begin_;
  int self_;
  int radix_;
  int groups_;
  int small_;
  int large_groups_;  // these come first, and have one member more
  int own_group_;
};

}  // namespace sennit::algorithms
