#include "collectives/training/simulator.h"

#include <algorithm>
#include <queue>

namespace sennit::training {
namespace {

struct Work {
  Time launch = 0;
  Time left = 0;  // link time
};

std::vector<Work> launch(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  std::vector<Work> work;
  work.reserve(schedule.operations.size());
  Time now = 0;
  for (const Operation& operation : schedule.operations) {
    if (operation.kind == Kind::kControl) {
      now = fusion.backward;
      work.push_back({now, problem.link.control});
    } else {
      const Block& block = schedule.blocks[operation.block];
      now = std::max(now, fusion.bundles[block.bundle].ready);
      work.push_back({now, duration(problem.link, operation.kind, block.bytes)});
    }
  }
  return work;
}

std::vector<Time> run_in_order(const std::vector<Work>& work) {
  std::vector<Time> ends;
  ends.reserve(work.size());
  Time now = 0;
  for (const Work& next : work) {
    now = std::max(now, next.launch) + next.left;
    ends.push_back(now);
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
  std::vector<Time> ends(work.size());
  Time now = 0;
  for (int next = 0; next < std::ssize(work) || !running.empty();) {
    if (running.empty()) now = std::max(now, work[next].launch);
    for (; next < std::ssize(work) && work[next].launch <= now; ++next) dependencies.launched(next, start);
    if (running.empty()) continue;
    int index = -running.top().second;
    Time slice = work[index].left;
    if (next < std::ssize(work)) slice = std::min(slice, work[next].launch - now);
    now += slice;
    work[index].left -= slice;
    if (work[index].left == 0) {
      running.pop();
      ends[index] = now;
      dependencies.ended(index, start);
    }
  }
  return ends;
}

}  // namespace

Timeline simulate(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  std::vector<Work> work = launch(problem, fusion, schedule);
  Timeline timeline;
  timeline.ends = problem.link.preemptive ? run_by_priority(problem, schedule, std::move(work)) : run_in_order(work);

  // Forward runs without a pause after the last thing that it waits for, so it ends at the latest of these.
  timeline.step = fusion.backward + problem.gap + fusion.forward;
  for (size_t index = 0; index < schedule.operations.size(); ++index) {
    const Operation& operation = schedule.operations[index];
    Time tail = problem.needs_norms ? fusion.forward : 0;
    if (operation.kind != Kind::kControl) tail = fusion.bundles[schedule.blocks[operation.block].bundle].tail;
    timeline.step = std::max(timeline.step, timeline.ends[index] + tail);
  }
  return timeline;
}

}  // namespace sennit::training
