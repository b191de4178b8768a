#include "collectives/training/simulator.h"

#include <algorithm>
#include <limits>
#include <queue>

namespace sennit::training {
namespace {

constexpr Time kNever = std::numeric_limits<Time>::max();

struct Work {
  Time launch = 0;
  Time left = 0;  // link time
  Time latency = 0;
};

std::vector<Work> launch(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  const Link& link = problem.link;
  std::vector<Work> work;
  work.reserve(schedule.operations.size());
  Time computed = 0;
  Time launching = 0;
  for (const Operation& operation : schedule.operations) {
    Bytes bytes = 0;
    if (operation.kind == Kind::kControl) {
      computed = fusion.backward;
    } else {
      const Block& block = schedule.blocks[operation.block];
      computed = std::max(computed, fusion.bundles[block.bundle].ready);
      bytes = block.bytes;
    }
    launching += link.host;
    work.push_back({computed + launching, duration(link, operation.kind, bytes), latency(link, operation.kind)});
  }
  return work;
}

std::vector<Time> run_in_order(const Problem& problem, const Schedule& schedule, const std::vector<Work>& work) {
  std::vector<Time> ends(work.size());
  std::vector<Time> reduced(schedule.blocks.size());
  Time all_reduced = 0;
  Time now = 0;
  for (size_t index = 0; index < work.size(); ++index) {
    const Operation& operation = schedule.operations[index];
    if (operation.kind == Kind::kAllGather) now = std::max(now, reduced[operation.block]);
    if (operation.kind == Kind::kControl && problem.needs_norms) now = std::max(now, all_reduced);
    now = std::max(now, work[index].launch) + work[index].left;
    ends[index] = now + work[index].latency;
    if (operation.kind == Kind::kReduceScatter || operation.kind == Kind::kAllReduce) {
      reduced[operation.block] = ends[index];
      all_reduced = std::max(all_reduced, ends[index]);
    }
  }
  return ends;
}

// Which operations wait for which, on a link that does not keep them in order.
class Dependencies {
 public:
  Dependencies(const Problem& problem, const Schedule& schedule)
      : operations_(schedule.operations),
        needs_norms_(problem.needs_norms),
        gather_of_(schedule.blocks.size()),
        missing_(operations_.size(), 1) {
    int reductions = 0;
    for (int index = 0; index < std::ssize(operations_); ++index) {
      const Operation& operation = operations_[index];
      if (operation.kind == Kind::kControl) {
        control_ = index;
      } else if (operation.kind == Kind::kAllGather) {
        gather_of_[operation.block] = index;
        ++missing_[index];
      } else {
        ++reductions;
      }
    }
    if (needs_norms_) missing_[control_] += reductions;
  }

  // These two call `start` with each operation that now waits for nothing.
  void launched(int index, const auto& start) { satisfy(index, start); }
  void ended(int index, const auto& start) {
    Kind kind = operations_[index].kind;
    if (kind == Kind::kReduceScatter) satisfy(gather_of_[operations_[index].block], start);
    if (needs_norms_ && (kind == Kind::kReduceScatter || kind == Kind::kAllReduce)) satisfy(control_, start);
  }

 private:
  void satisfy(int index, const auto& start) {
    if (--missing_[index] == 0) start(index);
  }

  const std::vector<Operation>& operations_;
  bool needs_norms_;
  std::vector<int> gather_of_;  // by block
  std::vector<int> missing_;    // by operation; its launch counts as one
  int control_ = 0;
};

std::vector<Time> run_by_priority(const Problem& problem, const Schedule& schedule, std::vector<Work> work) {
  Dependencies dependencies(problem, schedule);
  std::priority_queue<std::pair<int, int>> running;  // priority, and minus the index
  auto start = [&](int index) { running.emplace(schedule.operations[index].priority, -index); };
  std::priority_queue<std::pair<Time, int>> ending;  // minus the end, and the index
  std::vector<Time> ends(work.size());
  Time now = 0;
  for (int next = 0;;) {
    for (; next < std::ssize(work) && work[next].launch <= now; ++next) dependencies.launched(next, start);
    for (; !ending.empty() && -ending.top().first <= now; ending.pop()) dependencies.ended(ending.top().second, start);
    Time event = next < std::ssize(work) ? work[next].launch : kNever;
    if (!ending.empty()) event = std::min(event, -ending.top().first);
    if (running.empty()) {
      if (event == kNever) return ends;
      now = event;
      continue;
    }
    int index = -running.top().second;
    Time slice = std::min(work[index].left, event - now);
    now += slice;
    work[index].left -= slice;
    if (work[index].left == 0) {
      running.pop();
      ends[index] = now + work[index].latency;
      ending.emplace(-ends[index], index);
    }
  }
}

}  // namespace

Timeline simulate(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  std::vector<Work> work = launch(problem, fusion, schedule);
  Timeline timeline;
  timeline.ends = problem.link.preemptive ? run_by_priority(problem, schedule, std::move(work))
                                          : run_in_order(problem, schedule, work);

  // Forward runs without a pause after the last thing that it waits for, so it ends at the latest of these.
  timeline.step = fusion.backward + problem.link.host * std::ssize(schedule.operations) + problem.gap + fusion.forward;
  for (size_t index = 0; index < schedule.operations.size(); ++index) {
    const Operation& operation = schedule.operations[index];
    Time tail = problem.needs_norms ? fusion.forward : 0;
    if (operation.kind != Kind::kControl) tail = fusion.bundles[schedule.blocks[operation.block].bundle].tail;
    timeline.step = std::max(timeline.step, timeline.ends[index] + tail);
  }
  return timeline;
}

Time lower_bound(const Problem& problem, const Fusion& fusion) {
  const Link& link = problem.link;
  Cost least = link.whole();
  if (link.splits()) {
    Cost halves = link.scatter() + link.gather();
    least = {std::min(least.start, halves.start), std::min(least.per_byte, halves.per_byte),
             std::min(least.latency, halves.latency)};
  }
  const Time operations = std::ssize(fusion.by_readiness) * (link.all_reduce ? 1 : 2);
  Time bound = fusion.backward + link.host * operations + problem.gap + fusion.forward;
  // The link serves others during a reduce-scatter's latency, so only the last operation's adds to its busy time.
  const Time last_latency = link.splits() ? std::min(least.latency, link.gather().latency) : least.latency;
  Time busy_until = 0;
  for (int index : fusion.by_readiness) {
    const Bundle& bundle = fusion.bundles[index];
    busy_until = std::max(busy_until, bundle.ready) + least.of(bundle.bytes);
    bound = std::max(
        {bound, busy_until + last_latency, bundle.ready + least.of(bundle.bytes) + least.latency + bundle.tail});
  }
  return bound;
}

}  // namespace sennit::training
