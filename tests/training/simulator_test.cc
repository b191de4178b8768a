#include "collectives/training/simulator.h"

#include <algorithm>

#include "tests/support/effort.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

using enum Kind;

// The same rules with none of the simulator's shortcuts: the link moves one tick at a time, and forward tensor by
// tensor. Every operation must take a tick or more.
class Reference {
 public:
  Reference(const Problem& problem, const Fusion& fusion, const Schedule& schedule)
      : problem_(problem), fusion_(fusion), blocks_(schedule.blocks), operations_(schedule.operations) {
    for (const Operation& operation : operations_) {
      left_.push_back(duration(problem.link, operation.kind, operation.kind == kControl ? 0 : block(operation).bytes));
    }
    timeline.ends.resize(operations_.size());
    Time now = 0;
    for (; std::ranges::max(left_) > 0; ++now) {
      tick_host(now);
      tick(now);
    }
    timeline.step = std::max(std::ranges::max(timeline.ends), end_of_forward());
  }

  Timeline timeline;

 private:
  const Block& block(const Operation& operation) const { return blocks_[operation.block]; }

  bool blocked(size_t index, Time now) const {
    for (size_t earlier = 0; earlier < index; ++earlier) {
      if (left_[earlier] > 0 && !problem_.link.preemptive) return true;
      if (left_[earlier] == 0 && timeline.ends[earlier] <= now) continue;
      if (operations_[earlier].block == operations_[index].block) return true;
      if (problem_.needs_norms && operations_[index].kind == kControl && operations_[earlier].kind != kAllGather)
        return true;
    }
    return false;
  }

  void tick(Time now) {
    int chosen = -1;
    for (int index = 0; index < launched_; ++index) {
      const Operation& operation = operations_[index];
      if (left_[index] == 0 || blocked(index, now)) continue;
      if (chosen < 0 || operation.priority > operations_[chosen].priority) chosen = index;
    }
    if (chosen >= 0 && --left_[chosen] == 0) {
      timeline.ends[chosen] = now + 1 + latency(problem_.link, operations_[chosen].kind);
    }
  }

  // The host spends each tick on a launch that is due, or else on backward.
  void tick_host(Time now) {
    for (; launched_ < std::ssize(operations_); ++launched_, launching_ = 0) {
      const Operation& next = operations_[launched_];
      if (computed_ < (next.kind == kControl ? fusion_.backward : fusion_.bundles[block(next).bundle].ready)) {
        ++computed_;
        return;
      }
      if (launching_++ < problem_.link.host) return;
      end_of_backward_ = now;
    }
  }

  Time end_of_forward() const {
    Time now = end_of_backward_ + problem_.gap;
    for (size_t tensor = 0; tensor < problem_.tensors.size(); ++tensor) {
      for (size_t index = 0; index < operations_.size(); ++index) {
        const Operation& operation = operations_[index];
        if (operation.kind == kControl ? problem_.needs_norms : block(operation).bundle == fusion_.bundle_of[tensor]) {
          now = std::max(now, timeline.ends[index]);
        }
      }
      now += problem_.tensors[tensor].forward;
    }
    return now;
  }

  const Problem& problem_;
  const Fusion& fusion_;
  const std::vector<Block>& blocks_;
  const std::vector<Operation>& operations_;
  std::vector<Time> left_;
  int launched_ = 0;
  Time launching_ = 0;
  Time computed_ = 0;
  Time end_of_backward_ = 0;
};

TEST(Simulator, AgreesWithATickByTickReference) {
  std::mt19937_64 random(2);
  auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int round = 0; round < (test::full_run() ? 20000 : 1000); ++round) {
    Problem problem{.tensors = {},
                    .link = {Cost{below(3), 1}, Cost{below(3), 1}, Cost{below(3), 2}, below(2) == 0, 1 + below(3)},
                    .gap = below(5),
                    .needs_norms = below(2) == 0};
    if (round % 2 == 1) {
      problem.link = {Cost{below(3), 1, below(9)}, Cost{below(3), 1, below(9)}, Cost{below(3), 2, below(9)},
                      problem.link.preemptive,     problem.link.control,        below(3)};
    }
    std::vector<int> bundle_of;
    for (int bundles = 0, count = 1 + below(7); count > 0; --count) {
      problem.tensors.push_back({1 + below(5), below(40), below(6)});
      bundle_of.push_back(bundles == 0 || below(2) == 0 ? bundles++ : below(bundles));
    }
    const Fusion fusion(problem, bundle_of);

    // Any launch order and any priorities, not only those that the planner would choose.
    Schedule schedule;
    auto& operations = schedule.operations;
    for (int bundle = 0; bundle < fusion.size(); ++bundle) {
      schedule.blocks.push_back({bundle, 0, fusion.bundles[bundle].bytes});
      const bool halves = below(2) == 0;
      const int position = below(static_cast<int>(operations.size()) + 1);
      operations.insert(operations.begin() + position, {halves ? kReduceScatter : kAllReduce, bundle, -1 - below(4)});
      if (halves) operations.push_back({kAllGather, bundle, -1 - below(4)});
    }
    operations.insert(operations.end() - (problem.link.preemptive ? 0 : below(fusion.size() + 1)), Operation{});

    const Timeline expected = Reference(problem, fusion, schedule).timeline;
    const Timeline found = simulate(problem, fusion, schedule);
    ASSERT_EQ(found.ends, expected.ends) << "round " << round;
    ASSERT_EQ(found.step, expected.step) << "round " << round;
  }
}

TEST(Simulator, OnlyAPreemptiveLinkLetsTheUrgentOvertake) {
  Problem problem{.tensors = {{2, 4, 20}, {10, 1, 1}}, .link = {{}, {}, Cost{1, 1}, false, 1}};
  const Schedule schedule{{{1, 0, 10}, {0, 0, 2}}, {{kAllReduce, 0, -2}, {kAllReduce, 1, -1}, {}}};
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).ends, (std::vector<Time>{12, 15, 16}));
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).step, 15 + 21);

  problem.link.preemptive = true;
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).ends, (std::vector<Time>{16, 8, 5}));
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).step, 8 + 21);

  problem.needs_norms = true;
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).ends, (std::vector<Time>{15, 7, 16}));
  EXPECT_EQ(simulate(problem, unfused(problem), schedule).step, 16 + 21);
}

TEST(Simulator, OperationsShareALatencyButNotAStart) {
  const Schedule schedule{{{2, 0, 1}, {1, 0, 1}, {0, 0, 1}}, {{kAllReduce, 0}, {kAllReduce, 1}, {kAllReduce, 2}, {}}};
  for (bool preemptive : {false, true}) {
    Problem problem{.tensors = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}}, .link = {{}, {}, Cost{10, 1}, preemptive}};
    EXPECT_EQ(simulate(problem, unfused(problem), schedule).ends, (std::vector<Time>{11, 22, 33, 33}));
    problem.link.all_reduce = Cost{0, 1, 10};
    EXPECT_EQ(simulate(problem, unfused(problem), schedule).ends, (std::vector<Time>{11, 12, 13, 13}));
  }
}

}  // namespace
}  // namespace sennit::training
