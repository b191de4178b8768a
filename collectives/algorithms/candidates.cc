#include <algorithm>

#include "collectives/algorithms/choice.h"

namespace sennit::algorithms {
namespace {

// A ring's tags count its hops.
constexpr int kMostRanksInRing = 32000;

// The smallest radix that covers `members` in `levels` levels.
int radix_for(int members, int levels) {
  for (int radix = 2;; ++radix) {
    int64_t covered = 1;
    for (int level = 0; level < levels && covered < members; ++level) covered *= radix;
    if (covered >= members) return radix;
  }
}

class Lister {
 public:
  Lister(const Problem& problem, AlgorithmChoice choice, const std::function<void(Plan)>& offer)
      : problem_(problem), ranks_(problem.ranks), choice_(choice), offer_(offer) {}

  void list() const {
    if (ranks_ == 1) {
      offer(Algorithm::kLocal);
      return;
    }
    switch (problem_.empty ? Collective::kBarrier : problem_.shape.collective) {
      case Collective::kAllReduce: all_reduce(); break;
      case Collective::kReduceScatter:
      case Collective::kAllGather: halves(); break;
      case Collective::kBroadcast:
      case Collective::kReduce: rooted(); break;
      case Collective::kBarrier: barrier(); break;
      default: offer(Algorithm::kDirect);
    }
  }

 private:
  bool allows(AlgorithmChoice family) const { return choice_ == AlgorithmChoice::kAuto || choice_ == family; }

  void offer(Algorithm algorithm, int radix = 0, int owners = 1) const {
    Plan plan;
    plan.algorithm = algorithm;
    plan.empty = problem_.empty;
    plan.radix = radix;
    plan.owners = owners;
    offer_(plan);
  }

  // The radix that the user set, or else the best one for each number of levels from two up.
  template <class Visit>
  void for_each_radix(int members, Visit visit) const {
    if (choice_ == AlgorithmChoice::kRadix) {
      visit(std::clamp(problem_.cluster.radix, 2, members));
      return;
    }
    for (int levels = 2, previous = members; previous > 2; ++levels) {
      int radix = radix_for(members, levels);
      if (radix < previous) visit(radix);
      previous = radix;
    }
  }

  void halves() const {
    if (allows(AlgorithmChoice::kDirect)) offer(Algorithm::kDirect, 0, ranks_);
    if (allows(AlgorithmChoice::kRadix)) {
      for_each_radix(ranks_, [&](int radix) {
        offer(radix < ranks_ ? Algorithm::kRadix : Algorithm::kDirect, radix < ranks_ ? radix : 0, ranks_);
      });
    }
    if (allows(AlgorithmChoice::kRing) && ranks_ <= kMostRanksInRing) offer(Algorithm::kRing, 0, ranks_);
  }

  void all_reduce() const {
    if (allows(AlgorithmChoice::kOneShot)) offer(Algorithm::kOneShot, ranks_);
    halves();
    if (allows(AlgorithmChoice::kDirect)) {
      for (int owners = 1; owners < ranks_; owners *= 2) offer(Algorithm::kDirect, 0, owners);
    }
    if (allows(AlgorithmChoice::kRadix)) {
      for_each_radix(ranks_, [&](int radix) {
        if (radix < ranks_) offer(Algorithm::kExchange, radix);
        if (radix < ranks_ - 1 && choice_ == AlgorithmChoice::kAuto) offer(Algorithm::kTree, radix);
      });
    }
    if (allows(AlgorithmChoice::kTwoLevel)) two_level();
  }

  void two_level() const {
    const Layout& layout = problem_.cluster.layout;
    if (layout.hosts == 1 || layout.most_per_host == 1) return;
    auto offer_radix = [&](int radix) {
      offer(Algorithm::kTwoLevel, radix, layout.fewest_per_host);
      if (layout.fewest_per_host > 1) offer(Algorithm::kTwoLevel, radix, 1);
      offer(Algorithm::kTwoLevelExchange, radix, 1);
    };
    offer_radix(layout.hosts);
    for_each_radix(layout.hosts, offer_radix);
  }

  void rooted() const {
    if (allows(AlgorithmChoice::kDirect) || ranks_ == 2) offer(Algorithm::kDirect);
    if (ranks_ == 2) return;
    if (allows(AlgorithmChoice::kDirect)) offer(Algorithm::kSplit, 0, ranks_ - 1);
    if (allows(AlgorithmChoice::kRadix)) for_each_radix(ranks_, [&](int radix) { offer(Algorithm::kTree, radix); });
    if (allows(AlgorithmChoice::kRing)) offer(Algorithm::kTree, 1);
  }

  void barrier() const {
    if (allows(AlgorithmChoice::kOneShot)) offer(Algorithm::kDissemination, ranks_);
    if (allows(AlgorithmChoice::kDirect)) offer(Algorithm::kTree, ranks_ - 1);
    if (allows(AlgorithmChoice::kRadix)) {
      for_each_radix(ranks_, [&](int radix) { offer(Algorithm::kDissemination, radix); });
    }
  }

  const Problem& problem_;
  int ranks_;
  AlgorithmChoice choice_;
  const std::function<void(Plan)>& offer_;
};

}  // namespace

void list_candidates(const Problem& problem, AlgorithmChoice choice, const std::function<void(Plan)>& offer) {
  Lister(problem, choice, offer).list();
}

}  // namespace sennit::algorithms
