#include "collectives/training/fusion.h"

#include <algorithm>
#include <limits>
#include <map>

namespace sennit::training {
namespace {

// What a bundle is expected to cost: in all, and the part of that which must end before any forward starts.
struct Demand {
  Cost total;
  Cost before_forward;
};

// Grows each bundle for as long as a step of the target length stays possible. Whatever is used no later than a bundle
// must cross the link between the first of them being ready and that bundle's use. So bundles come out small where time
// is short and large elsewhere. This only proposes: the simulator has the last word.
class DeadlineFuser {
 public:
  DeadlineFuser(const Problem& problem, const Fusion& unfused, const Demand& demand)
      : problem_(problem), unfused_(unfused), demand_(demand) {
    for (const Tensor& tensor : problem.tensors) transfer_ += demand.total.transfer(tensor.bytes);
  }

  // The shortest target that `fuse` meets, to a small fraction.
  Time shortest_step() const {
    Time low = unfused_.backward + problem_.gap + unfused_.forward;
    Time high = low + problem_.link.control;
    for (const Tensor& tensor : problem_.tensors) high += demand_.total.of(tensor.bytes);
    while (high - low > high / 8192) {
      Time middle = low + (high - low) / 2;
      if (fuse(middle).met) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return high;
  }

  struct Outcome {
    std::vector<int> bundle_of;
    bool met = true;
  };

  Outcome fuse(Time target) const {
    Outcome outcome;
    outcome.bundle_of.reserve(problem_.tensors.size());
    std::map<int, Open> open;  // by kind
    Open next{.tail = unfused_.forward};
    for (const Tensor& tensor : problem_.tensors) {
      auto found = open.find(tensor.kind);
      if (found != open.end() && may_grow(with(found->second, tensor), target)) {
        found->second = with(found->second, tensor);
      } else {
        found = open.insert_or_assign(tensor.kind, with(next, tensor)).first;
        outcome.met = outcome.met && step(found->second) <= target;
        ++next.number;
        next.earliest_ahead = std::min(next.earliest_ahead, tensor.ready);
      }
      outcome.bundle_of.push_back(found->second.number);
      next.bytes_ahead += tensor.bytes;
      next.tail -= tensor.forward;
    }
    return outcome;
  }

 private:
  struct Open {
    int number = 0;
    Bytes bytes = 0;
    Time ready = 0;
    Time first_ready = std::numeric_limits<Time>::max();
    Time tail = 0;
    // Of the bundles that are used before it.
    Bytes bytes_ahead = 0;
    Time earliest_ahead = std::numeric_limits<Time>::max();
  };

  static Open with(Open bundle, const Tensor& tensor) {
    bundle.bytes += tensor.bytes;
    bundle.ready = std::max(bundle.ready, tensor.ready);
    bundle.first_ready = std::min(bundle.first_ready, tensor.ready);
    return bundle;
  }

  // A bundle that uses up its slack is late whenever the measurements of a busy link are a little off. With
  // priorities there, a gradient is kept waiting only briefly, or for as long as a few starts take.
  bool may_grow(const Open& bundle, Time target) const {
    Time patience = std::max(target / 64, 8 * demand_.total.start);
    bool hurried = problem_.link.preemptive && transfer_ > target / 4;
    return step(bundle) <= target && !(hurried && bundle.ready - bundle.first_ready > patience);
  }

  Time step(const Open& bundle) const {
    auto arrival = [&](const Cost& cost) {
      Time ahead = cost.start * bundle.number + cost.transfer(bundle.bytes_ahead) + problem_.link.control;
      return std::max(bundle.ready, std::min(bundle.ready, bundle.earliest_ahead) + ahead) + cost.of(bundle.bytes);
    };
    return std::max(arrival(demand_.total) + bundle.tail, arrival(demand_.before_forward) + unfused_.forward);
  }

  const Problem& problem_;
  const Fusion& unfused_;  // for the lengths of backward and forward
  Demand demand_;
  Time transfer_ = 0;  // of all the tensors
};

// One for each way in which the schemes use the link.
std::vector<Demand> demands(const Problem& problem) {
  const Link& link = problem.link;
  const Cost whole = link.whole();
  std::vector<Demand> all = {{whole, whole}};
  if (link.splits()) all.push_back({link.scatter() + link.gather(), link.scatter()});
  if (!problem.needs_norms) all.push_back({whole, {}});
  if (!link.preemptive) {  // where bundles are cut
    all.push_back({whole + Cost{.start = whole.start}, problem.needs_norms ? link.scatter() : Cost{}});
  }
  return all;
}

}  // namespace

Fusion fuse_by_size(const Problem& problem, Bytes threshold) {
  struct Open {
    int number = 0;
    Bytes largest = 0;
    Bytes others = 0;
  };
  std::map<int, Open> open;  // by kind
  std::vector<int> bundle_of;
  int bundles = 0;
  for (const Tensor& tensor : problem.tensors) {
    auto [entry, first] = open.try_emplace(tensor.kind);
    Open& bundle = entry->second;
    bundle.others += std::min(bundle.largest, tensor.bytes);
    bundle.largest = std::max(bundle.largest, tensor.bytes);
    if (first || bundle.others > threshold) bundle = {.number = bundles++, .largest = tensor.bytes};
    bundle_of.push_back(bundle.number);
  }
  return {problem, std::move(bundle_of)};
}

Fusions::Fusions(const Problem& problem) {
  auto add = [&](Fusion fusion) {
    if (std::ranges::find(all, fusion.bundle_of, &Fusion::bundle_of) == all.end()) all.push_back(std::move(fusion));
  };

  Bytes total = 0;
  for (const Tensor& tensor : problem.tensors) total += tensor.bytes;
  // Below a fraction of the bytes that one start is worth, thresholds differ too little to matter.
  const Cost whole = problem.link.whole();
  const Bytes smallest = std::max({Bytes{1}, whole.moved_in(whole.start, total) / 4, total / 4096});
  for (Bytes threshold = total; threshold >= smallest; threshold /= 2) add(fuse_by_size(problem, threshold));
  const Fusion unfused = fuse_by_size(problem, 0);
  add(unfused);
  by_size = all.size();

  for (const Demand& demand : demands(problem)) {
    DeadlineFuser fuser(problem, unfused, demand);
    Time shortest = fuser.shortest_step();
    // Looser targets need fewer bundles.
    for (Time thousandths : {0, 1, 2, 4, 8, 16}) {
      add({problem, fuser.fuse(shortest + shortest / 1000 * thousandths).bundle_of});
    }
  }
}

}  // namespace sennit::training
