#include "collectives/training/fusion.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "collectives/training/fixed_orders.h"
#include "collectives/training/simulator.h"

namespace sennit::training {
namespace {

// There are about n log n constant buffers, and each takes linear time to try.
constexpr size_t kMostTensorsForEveryBuffer = 1024;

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
    Time high = low + problem_.link.control + demand_.total.latency;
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

  Outcome fuse(Time target) const { return fuse(target, usual_patience(target)); }

  // No gradient waits for longer than `patience` for the rest of its bundle.
  Outcome fuse(Time target, Time patience) const {
    Outcome outcome;
    outcome.bundle_of.reserve(problem_.tensors.size());
    std::map<int, Open> open;  // by kind
    Open next{.tail = unfused_.forward};
    for (const Tensor& tensor : problem_.tensors) {
      auto found = open.find(tensor.kind);
      if (found != open.end() && may_grow(with(found->second, tensor), target, patience)) {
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
  Time usual_patience(Time target) const {
    bool hurried = problem_.link.preemptive && transfer_ > target / 4;
    return hurried ? std::max(target / 64, 8 * demand_.total.start) : std::numeric_limits<Time>::max();
  }

  bool may_grow(const Open& bundle, Time target, Time patience) const {
    return bundle.ready - bundle.first_ready <= patience && step(bundle) <= target;
  }

  Time step(const Open& bundle) const {
    auto arrival = [&](const Cost& cost) {
      Time ahead = cost.start * bundle.number + cost.transfer(bundle.bytes_ahead) + problem_.link.control;
      Time start = std::max(bundle.ready, std::min(bundle.ready, bundle.earliest_ahead) + ahead);
      return start + cost.of(bundle.bytes) + cost.latency;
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

using Queue = std::vector<int>;  // of tensors

// One for each kind, in order of readiness. Of those ready together, the last used leads.
std::vector<Queue> queues_of(const Problem& problem) {
  std::map<int, Queue> by_kind;
  for (int index = static_cast<int>(problem.tensors.size()) - 1; index >= 0; --index) {
    by_kind[problem.tensors[index].kind].push_back(index);
  }
  std::vector<Queue> queues;
  for (auto& [kind, queue] : by_kind) {
    std::ranges::stable_sort(queue, {}, [&](int index) { return problem.tensors[index].ready; });
    queues.push_back(std::move(queue));
  }
  return queues;
}

// `leader_of` names each tensor's bundle by any one of its tensors.
Fusion numbered_by_first_use(const Problem& problem, std::vector<int> leader_of) {
  std::vector<int> number(leader_of.size(), -1);
  int bundles = 0;
  for (int& leader : leader_of) {
    if (number[leader] < 0) number[leader] = bundles++;
    leader = number[leader];
  }
  return {problem, std::move(leader_of)};
}

constexpr Bytes kNoCapacity = std::numeric_limits<Bytes>::max();

struct Buffers {
  Fusion fusion;
  Bytes next_capacity;  // the least that is larger and fuses differently, or kNoCapacity
};

Buffers fill_buffers(const Problem& problem, const std::vector<Queue>& queues, Bytes capacity) {
  std::vector<int> leader_of(problem.tensors.size());
  Bytes next_capacity = kNoCapacity;
  for (const Queue& queue : queues) {
    int leader = queue.front();
    Bytes held = 0;
    for (int index : queue) {
      held += problem.tensors[index].bytes;
      if (held > capacity && index != leader) {
        next_capacity = std::min(next_capacity, held);
        leader = index;
        held = problem.tensors[index].bytes;
      }
      leader_of[index] = leader;
    }
  }
  return {numbered_by_first_use(problem, std::move(leader_of)), next_capacity};
}

// Under the schedules that cut nothing and need no search.
Time shortest_plain_step(const Problem& problem, const Fusion& fusion) {
  constexpr Bytes kUncut = std::numeric_limits<Bytes>::max();
  auto step = [&](const Schedule& schedule) { return simulate(problem, fusion, schedule).step; };
  Time shortest =
      std::min(step(whole_when_ready(problem, fusion)), step(by_first_use(problem, fusion, kUncut, Method::kWhole)));
  if (!problem.link.splits()) return shortest;
  return std::min({shortest, step(gather_after_backward(problem, fusion)),
                   step(by_first_use(problem, fusion, kUncut, Method::kHalves))});
}

// The best constant buffer, if it beats all the rivals. The step is jagged in the capacity, which decides what is left
// over for the last buffer, so every one is tried.
std::optional<Fusion> better_buffers(const Problem& problem, const std::vector<Queue>& queues,
                                     const std::vector<Fusion>& rivals) {
  Time shortest = std::numeric_limits<Time>::max();
  auto improves = [&](const Fusion& fusion) {
    const Time before = shortest;
    if (lower_bound(problem, fusion) < shortest) shortest = std::min(shortest, shortest_plain_step(problem, fusion));
    return shortest < before;
  };
  std::ranges::for_each(rivals, improves);
  std::optional<Fusion> best;
  for (Bytes capacity = 0; capacity != kNoCapacity;) {
    Buffers buffers = fill_buffers(problem, queues, capacity);
    if (improves(buffers.fusion)) best = std::move(buffers.fusion);
    capacity = buffers.next_capacity;
  }
  return best;
}

// For each count j of gradients, the i that gives E(j).
//
// Two values of i are enough. While E(i) <= r(j), a larger i leaves less to send. From there on, one more gradient adds
// at least its own transfer to E(i), which is all that it saves. So the best is on either side of that border, and the
// border only moves up.
std::vector<size_t> solve_recurrence(const Problem& problem, const Queue& queue) {
  const Cost cost = problem.link.whole();
  std::vector<Time> ends = {0};
  std::vector<Bytes> sums = {0};
  std::vector<size_t> best = {0};
  size_t border = 0;
  for (int index : queue) {
    const Tensor& tensor = problem.tensors[index];
    const Bytes sum = sums.back() + tensor.bytes;
    auto end_after = [&](size_t count) {
      return std::max(ends[count], tensor.ready) + cost.of(round_up(sum - sums[count], problem.granule));
    };
    while (border + 1 < ends.size() && ends[border + 1] <= tensor.ready) ++border;
    best.push_back(border + 1 < ends.size() && end_after(border + 1) < end_after(border) ? border + 1 : border);
    ends.push_back(end_after(best.back()));
    sums.push_back(sum);
  }
  return best;
}

}  // namespace

Fusion fuse_into_buffers(const Problem& problem, Bytes capacity) {
  return fill_buffers(problem, queues_of(problem), capacity).fusion;
}

Fusion fuse_by_recurrence(const Problem& problem) {
  std::vector<int> leader_of(problem.tensors.size());
  for (const Queue& queue : queues_of(problem)) {
    const std::vector<size_t> best = solve_recurrence(problem, queue);
    for (size_t end = queue.size(); end > 0; end = best[end]) {
      for (int index : std::span(queue).subspan(best[end], end - best[end])) leader_of[index] = queue[end - 1];
    }
  }
  return numbered_by_first_use(problem, std::move(leader_of));
}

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

  const std::vector<Queue> queues = queues_of(problem);
  for (Bytes capacity = smallest; capacity != kNoCapacity;) {
    Buffers buffers = fill_buffers(problem, queues, capacity);
    add(std::move(buffers.fusion));
    capacity = std::max(buffers.next_capacity, capacity + capacity / 2);
  }
  by_size = all.size();

  add(fuse_by_recurrence(problem));
  for (const Demand& demand : demands(problem)) {
    DeadlineFuser fuser(problem, unfused, demand);
    Time shortest = fuser.shortest_step();
    // Looser targets need fewer bundles.
    for (Time thousandths : {0, 1, 2, 4, 8, 16}) {
      add({problem, fuser.fuse(shortest + shortest / 1000 * thousandths).bundle_of});
    }
    // Where launches cost time, so does every further bundle, and the best count must be looked for.
    for (int count = 16; problem.link.preemptive && problem.link.host > 0 && count < 100; count += count / 3) {
      for (Time thousandths : {1, 8}) {
        add({problem, fuser.fuse(shortest + shortest / 1000 * thousandths, unfused.backward / count).bundle_of});
      }
    }
  }

  if (!problem.thorough || problem.tensors.size() > kMostTensorsForEveryBuffer) return;
  if (std::optional<Fusion> buffers = better_buffers(problem, queues, all)) add(std::move(*buffers));
}

}  // namespace sennit::training
