// Small cases whose answers were worked out apart from this code, and a brute-force search beside the planner's.

#include <algorithm>
#include <cstdio>
#include <limits>

#include "collectives/training/fixed_orders.h"
#include "collectives/training/simulator.h"
#include "collectives/training/us_byte.h"
#include "tests/support/effort.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

double seconds(Time time) { return static_cast<double>(time) / kSecond; }

double step_of(const Problem& problem, const Schedule& schedule) {
  return seconds(simulate(problem, unfused(problem), schedule).step);
}

// As tensor:units, with a slash for control, which marks the end of backward.
std::string written(const Schedule& schedule) {
  std::string text;
  for (const Operation& operation : schedule.operations) {
    if (!text.empty()) text += ' ';
    if (operation.kind == Kind::kControl) {
      text += '/';
    } else {
      const Block& block = schedule.blocks[operation.block];
      text += std::to_string(block.bundle) + ':' + std::to_string(block.bytes);
    }
  }
  return text;
}

// The shortest step over every sequence of blocks, for a problem from `layers`.
class BruteForce {
 public:
  explicit BruteForce(const Problem& problem) : link_(problem.link.whole()), tensors_(problem.tensors) { extend(0); }
  double step() const { return seconds(best_); }

 private:
  // The step if each tensor that is not complete were to go next, and whole.
  Time optimistic_step(Time now) const {
    Time end = tensors_[0].ready;
    Time link_end = now;
    for (size_t index = 0; index < tensors_.size(); ++index) {
      const Tensor& tensor = tensors_[index];
      if (tensor.bytes > 0) link_end += link_.of(tensor.bytes);
      end = std::max(end, tensor.bytes > 0 ? link_end : arrivals_[index]) + tensor.forward;
    }
    return end;
  }

  void extend(Time now) {
    const Time step = optimistic_step(now);
    if (step >= best_) return;
    if (std::ranges::all_of(tensors_, [](const Tensor& tensor) { return tensor.bytes == 0; })) best_ = step;
    for (size_t index = 0; index < tensors_.size(); ++index) {
      Tensor& tensor = tensors_[index];
      for (Bytes bytes = tensor.bytes; bytes > 0; --bytes) {
        tensor.bytes -= bytes;
        arrivals_[index] = std::max(now, tensor.ready) + link_.of(bytes);
        extend(arrivals_[index]);
        tensor.bytes += bytes;
      }
    }
  }

  Cost link_;
  std::vector<Tensor> tensors_;  // with the bytes still to send
  std::vector<Time> arrivals_ = std::vector<Time>(tensors_.size());
  Time best_ = std::numeric_limits<Time>::max();
};

// Each group has forward 1, backward 2, and 2 for either half.
Problem dear_groups(size_t count, bool preemptive) {
  Problem problem = layers(std::vector<Bytes>(count, 4), std::vector<Time>(count, 1), std::vector<Time>(count, 2), 0);
  problem.link.reduce_scatter = problem.link.all_gather = Cost{0, kSecond / 2.0};
  problem.link.preemptive = preemptive;
  return problem;
}

TEST(Dear, ScattersUnderBackwardAndGathersUnderForward) {
  for (bool preemptive : {false, true}) {
    const Problem problem = dear_groups(4, preemptive);
    const Schedule schedule = plan(problem, Scheme::kSplit).schedule;
    const Timeline timeline = simulate(problem, unfused(problem), schedule);
    std::vector<std::pair<int, double>> scatters;
    std::vector<std::pair<int, double>> gathers;
    for (size_t index = 0; index < schedule.operations.size(); ++index) {
      const Operation& operation = schedule.operations[index];
      if (operation.kind == Kind::kControl) continue;
      (operation.kind == Kind::kAllGather ? gathers : scatters)
          .emplace_back(schedule.blocks[operation.block].bundle, seconds(timeline.ends[index]));
    }
    EXPECT_EQ(scatters, (decltype(scatters){{3, 4}, {2, 6}, {1, 8}, {0, 10}}));
    EXPECT_EQ(gathers, (decltype(gathers){{0, 12}, {1, 14}, {2, 16}, {3, 18}}));
  }
}

TEST(Dear, BeatsWaitFreeBackpropagation) {
  for (bool preemptive : {false, true}) {
    EXPECT_EQ(seconds(plan(dear_groups(4, preemptive), Scheme::kSplit).step), 19);
    EXPECT_EQ(seconds(plan(dear_groups(4, preemptive), Scheme::kWhole).step), 22);
    EXPECT_EQ(seconds(plan(dear_groups(100, preemptive), Scheme::kSplit).step), 403);
    EXPECT_EQ(seconds(plan(dear_groups(100, preemptive), Scheme::kWhole).step), 502);
  }
}

TEST(Dear, AloneLeavesTheLinkIdleDuringBackward) {
  for (bool preemptive : {false, true}) {
    Problem problem = dear_groups(100, preemptive);
    for (Tensor& tensor : problem.tensors) tensor.bytes = 3;
    // Backward, the last reduce-scatter, every all-gather and the last forward.
    EXPECT_EQ(seconds(plan(problem, Scheme::kSplit).step), 200 + 1.5 + 150 + 1);
    EXPECT_LE(seconds(plan(problem, Scheme::kUnequal).step), 300 + 3 + 1.5);
  }
}

class FourTensors : public testing::Test {
 protected:
  const Problem problem = layers({4, 3, 4, 4}, {1, 2, 2, 1}, {2, 4, 4, 2}, 2);
  const Fusion fusion = unfused(problem);
  const UsByte us_byte{problem, fusion, Method::kWhole};
};

TEST_F(FourTensors, Whole) {
  const Schedule schedule = whole_when_ready(problem, fusion);
  EXPECT_EQ(written(schedule), "3:4 2:4 / 1:3 0:4");
  EXPECT_EQ(step_of(problem, schedule), 31);
}

TEST_F(FourTensors, EqualBlocks) {
  for (auto [units, step] : {std::pair{1, 48}, {2, 34}, {3, 32}, {4, 30}}) {
    EXPECT_EQ(step_of(problem, by_first_use(problem, fusion, units, Method::kWhole)), step) << units;
  }
}

TEST_F(FourTensors, UsByteInForwardOrder) {
  const Schedule schedule = us_byte.schedule(us_byte.forward_order());
  EXPECT_EQ(written(schedule), "3:2 2:2 1:1 / 0:4 1:2 2:2 3:2");
  EXPECT_EQ(step_of(problem, schedule), 32);
}

TEST_F(FourTensors, UsByteAfterItsSearch) {
  const std::vector<int> order = us_byte.search(100);
  EXPECT_EQ(order, (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(written(us_byte.schedule(order)), "3:2 2:4 / 0:4 1:3 3:2");
  EXPECT_EQ(step_of(problem, us_byte.schedule(order)), 28);
  EXPECT_EQ(us_byte.search(0), us_byte.forward_order());
}

TEST_F(FourTensors, ThePlanIsTheOptimum) {
  const Plan best = plan(problem);
  std::vector<double> scores;
  scores.reserve(best.scores.size());
  for (const Score& score : best.scores) scores.push_back(seconds(score.step));
  EXPECT_EQ(scores, (std::vector<double>{31, 30, 28}));
  EXPECT_EQ(best.scheme, Scheme::kUnequal);
  EXPECT_EQ(BruteForce(problem).step(), 28);
}

TEST(UsByte, MissesAnOptimumThatThePlannerFinds) {
  const Problem problem = layers({1, 3, 2, 2}, {1, 2, 1, 1}, {2, 4, 2, 2}, 2);
  const Fusion fusion = unfused(problem);
  const UsByte us_byte(problem, fusion, Method::kWhole);
  EXPECT_EQ(step_of(problem, us_byte.schedule(us_byte.search(100))), 24);
  EXPECT_EQ(BruteForce(problem).step(), 21);
  EXPECT_EQ(seconds(plan(problem).step), 21);
}

TEST(UsByte, JoinsABlockToOneOfItsOwnBundle) {
  const Problem problem = layers({1, 1, 20}, {1, 1, 1}, {4, 4, 1}, 2);
  const Fusion fusion = unfused(problem);
  EXPECT_EQ(written(UsByte(problem, fusion, Method::kWhole).schedule({2, 1, 0})), "2:6 / 0:1 1:1 2:14");
}

TEST(BruteForce, ThePlannerComesCloseOnSmallCases) {
  std::mt19937_64 random(1);
  auto four = [&](int most) {
    std::vector<int64_t> values(4);
    for (int64_t& value : values) value = 1 + static_cast<int64_t>(random() % most);
    return values;
  };
  const int cases = test::full_run() ? 5000 : 200;
  int optimal = 0;
  double total_excess = 0;
  double worst_excess = 0;
  for (int index = 0; index < cases; ++index) {
    const std::vector<Bytes> units = four(4);
    const std::vector<Time> forward = four(3);
    const std::vector<Time> backward = four(6);
    const Problem problem = layers(units, forward, backward, index % 4);
    const double best = BruteForce(problem).step();
    const double found = seconds(plan(problem).step);
    ASSERT_GE(found, best) << "case " << index;
    total_excess += found / best - 1;
    worst_excess = std::max(worst_excess, found / best - 1);
    optimal += found == best;
  }
  std::printf("optimal in %d of %d; %.2f%% longer on average, %.1f%% at worst\n", optimal, cases,
              100 * total_excess / cases, 100 * worst_excess);
  EXPECT_GE(optimal, cases * 0.9);
  EXPECT_LE(total_excess / cases, 0.005);
  EXPECT_LE(worst_excess, 0.15);
}

}  // namespace
}  // namespace sennit::training
