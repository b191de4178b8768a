// How near the plans for real models' shapes come to what no plan can beat.

#include <algorithm>
#include <numeric>
#include <set>

#include "collectives/training/simulator.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

constexpr Time kStart = 300'000;

struct Shape {
  Bytes width;
  Bytes vocabulary;
  bool tied = false;   // the embedding is also the last layer, where its compute falls
  bool mixed = false;  // matrices in two bytes, the rest in four
};

// Twelve layers in 148 tensors. Compute takes a second, two thirds of it in backward, in proportion to the elements.
std::vector<Tensor> transformer(const Shape& shape) {
  const Bytes d = shape.width;
  std::vector<Bytes> elements = {shape.vocabulary * d, 128 * d};
  for (int layer = 0; layer < 12; ++layer) {
    elements.insert(elements.end(), {d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d});
  }
  elements.insert(elements.end(), {d, d});
  std::vector<Bytes> work = elements;
  if (shape.tied) work.back() += std::exchange(work.front(), 0);

  const Bytes total = std::reduce(work.begin(), work.end());
  Bytes left = total;
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < elements.size(); ++index) {
    const int size = shape.mixed && elements[index] > 4 * d ? 2 : 4;
    tensors.push_back(
        {size * elements[index], 2 * kSecond / 3 * left / total, kSecond / 3 * work[index] / total, size});
    left -= work[index];
  }
  return tensors;
}

struct Setting {
  const char* name;
  bool preemptive;
  bool splits;
  bool all_reduces;
  bool needs_norms;
};

void PrintTo(const Setting& setting, std::ostream* out) { *out << setting.name; }

class Models : public testing::TestWithParam<Setting> {
 protected:
  // All the bytes take `communication`, starts not counted.
  static Problem problem_of(const Shape& shape, Time communication = kSecond) {
    const Setting& setting = GetParam();
    Problem problem{.tensors = transformer(shape), .link = {}, .granule = 256, .needs_norms = setting.needs_norms};
    double bytes = 0;
    for (const Tensor& tensor : problem.tensors) bytes += tensor.bytes;
    const double per_byte = communication / bytes;
    if (setting.splits) problem.link.reduce_scatter = problem.link.all_gather = Cost{kStart, per_byte / 2};
    if (setting.all_reduces) problem.link.all_reduce = Cost{kStart, per_byte};
    problem.link.preemptive = setting.preemptive;
    problem.link.control = problem.link.whole().start;
    return problem;
  }

  static double allowed() { return GetParam().needs_norms ? 1.10 : 1.05; }
};

constexpr Shape kSmall{.width = 264, .vocabulary = 256};  // 40 MB
constexpr Shape kLarge{.width = 720, .vocabulary = 256};  // 300 MB

TEST_P(Models, ATransformerHidesItsCommunication) {
  for (const Shape& shape : {kSmall, kLarge}) {
    const Problem problem = problem_of(shape);
    const Plan found = plan(problem);
    EXPECT_TRUE(well_formed(problem, Fusion(problem, found.bundle_of), found.schedule));
    EXPECT_LE(found.step, allowed() * kSecond) << shape.width;
    EXPECT_GE(found.scores.front().step, 4 * kSecond / 3) << "whole all-reduces cannot hide under forward";

    std::set<int> priorities;
    for (const Operation& operation : found.schedule.operations) priorities.insert(operation.priority);
    EXPECT_LE(priorities.size(), 50U);
    EXPECT_LE(found.schedule.operations.size(), 100U);
  }
}

TEST_P(Models, KindsThatAlternateCostAlmostNothing) {
  const Plan mixed = plan(problem_of({.width = 264, .vocabulary = 256, .mixed = true}));
  EXPECT_LE(mixed.step, plan(problem_of(kSmall)).step * 1.005);
  EXPECT_LE(mixed.schedule.operations.size(), 100U);
}

TEST_P(Models, Gpt2WaitsOnlyForItsEmbedding) {
  const Problem problem = problem_of({.width = 768, .vocabulary = 50257, .tied = true});
  const Time limit = kSecond + problem.link.whole().transfer(problem.tensors[0].bytes);
  EXPECT_GE(plan(problem).step, limit);
  EXPECT_LE(plan(problem).step, 1.04 * limit);
}

TEST_P(Models, AnUnusedTensorDoesNotSpoilThePlan) {
  Problem problem = problem_of(kSmall);
  const Time step = plan(problem).step;
  problem.tensors.push_back({4096, problem.tensors[0].ready, 0, problem.tensors[0].kind});
  EXPECT_LE(plan(problem).step, step * 1.005);
}

TEST_P(Models, AFastLinkGetsFewOperations) {
  const Plan found = plan(problem_of(kSmall, kSecond / 50));
  EXPECT_LE(found.step, 1.005 * kSecond);
  EXPECT_LE(found.schedule.operations.size(), 7U);
}

TEST_P(Models, ASlowLinkStaysBusy) {
  const Problem problem = problem_of(kSmall, 4 * kSecond);
  // With norms, forward cannot start before the reduce-scatters' two seconds, and the all-gathers' two then hide it.
  EXPECT_LE(plan(problem).step, 1.01 * 4 * kSecond);
}

TEST_P(Models, NoiseCostsNoMoreThanItsOwnSize) {
  const Problem planned = problem_of(kSmall);
  const Plan found = plan(planned);
  std::mt19937_64 random(8);
  auto noise = [&] { return 0.97 + 0.06 * static_cast<double>(random() % 1001) / 1000; };
  for (int round = 0; round < 100; ++round) {
    Problem actual = planned;
    const double pace = noise();
    for (Tensor& tensor : actual.tensors) {
      tensor.ready = static_cast<Time>(tensor.ready * pace);
      tensor.forward = static_cast<Time>(tensor.forward * noise());
    }
    for (std::optional<Cost>* cost : {&actual.link.reduce_scatter, &actual.link.all_gather, &actual.link.all_reduce}) {
      if (*cost) (*cost)->per_byte *= noise();
    }
    EXPECT_LE(simulate(actual, Fusion(actual, found.bundle_of), found.schedule).step, 1.03 * found.step) << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Links, Models,
                         testing::Values(Setting{"preemptive", true, true, false, false},
                                         Setting{"preemptive_with_norms", true, true, false, true},
                                         Setting{"in_order", false, true, true, false},
                                         Setting{"in_order_with_norms", false, true, true, true},
                                         Setting{"only_all_reduce", false, false, true, false}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sennit::training
