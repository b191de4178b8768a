// The scaling model: DDP's buckets and step, the links' costs, and what is said of each prediction.
#include "collectives/training/scaling.h"

#include <gmock/gmock.h>

#include <limits>

#include "collectives/training/ddp.h"
#include "tests/support/effort.h"
#include "tests/support/fails_with.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

using testing::ElementsAre;

constexpr Time kMillisecond = kSecond / 1000;
constexpr Bytes kMiB = 1 << 20;
constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr std::array kTrainers = {Trainer::kDdp, Trainer::kSennit};

// The gradients become ready in the order given, a second apart unless `ready` says when.
Profile ready_in_turn(const std::vector<Bytes>& sizes, std::vector<Time> ready = {}) {
  Profile profile;
  for (Time second = std::ssize(ready); second < std::ssize(sizes); ++second) ready.push_back(second + 1);
  for (size_t index = sizes.size(); index-- > 0;) {
    profile.gradients.push_back({.bytes = sizes[index], .ready = ready[index] * kSecond});
  }
  profile.backward = ready.back() * kSecond;
  profile.ddp.emplace();
  return profile;
}

std::vector<Bytes> bucket_sizes(const Profile& profile) {
  std::vector<Bytes> sizes;
  for (const Tensor& bucket : ddp_buckets(profile)) sizes.push_back(bucket.bytes);
  return sizes;
}

Link one_second_a_byte(Time start) {
  Link link;
  link.all_reduce = Cost{start * kSecond, kSecond};
  return link;
}

// Equal layers, with 100 ms of forward and 200 ms of backward in all.
Profile stack(int layers, Bytes bytes) {
  Profile profile;
  profile.forward = 100 * kMillisecond;
  profile.backward = 200 * kMillisecond;
  for (int layer = 0; layer < layers; ++layer) {
    profile.gradients.push_back(
        {bytes / layers, profile.forward * layer / layers, profile.backward * (layers - layer) / layers});
  }
  return profile;
}

// On which two ranks sum `bytes` in `time`.
Network summing(Bytes bytes, Time time) { return {.bandwidth = 8e9 * bytes / time * 1514 / 1448}; }

double milliseconds(Time time) { return static_cast<double>(time) / kMillisecond; }

TEST(DdpBuckets, TheFirstClosesAtOneMebibyteAndTheRestAtTwentyFive) {
  EXPECT_THAT(bucket_sizes(ready_in_turn({kMiB - 1, 1, 24 * kMiB, 2 * kMiB, 25 * kMiB, 7})),
              ElementsAre(kMiB, 26 * kMiB, 25 * kMiB, 7));
}

TEST(DdpBuckets, EachTypeHasItsOwnFirstAndTheyGoInTheOrderInWhichTheyClose) {
  Profile profile = ready_in_turn({5, 2 * kMiB, 3, kMiB});
  profile.gradients[1].kind = profile.gradients[2].kind = 1;
  EXPECT_THAT(bucket_sizes(profile), ElementsAre(2 * kMiB, kMiB + 5, 3));
}

TEST(DdpBuckets, WithoutRebuildingTheSmallOneHoldsTheFirstParametersAndGoesLast) {
  Profile profile = ready_in_turn({3 * kMiB, 30 * kMiB, 4 * kMiB, 2 * kMiB});
  profile.ddp->rebuilds_buckets = false;
  EXPECT_THAT(bucket_sizes(profile), ElementsAre(3 * kMiB, 34 * kMiB, 2 * kMiB));
}

// Worked out apart from this code: six gradients, a start of 2 s, 1 s a byte, and 7 s of forward.
TEST(DdpStep, GivesTheWorkedStepsOfFourFusions) {
  Profile profile = ready_in_turn({3, 3, 5, 2, 5, 1}, {2, 4, 6, 8, 10, 14});
  profile.forward = 7 * kSecond;
  ASSERT_EQ(profile.step(), 21 * kSecond);
  auto step_with = [&](std::vector<Bytes> limits) {
    profile.ddp->bucket_bytes = std::move(limits);
    return ddp_step(profile, one_second_a_byte(2));
  };
  EXPECT_EQ(step_with({1}), 40 * kSecond);     // no fusion
  EXPECT_EQ(step_with({99}), 42 * kSecond);    // one buffer
  EXPECT_EQ(step_with({6}), 36 * kSecond);     // the best constant buffer: 2, 2 and 2 gradients
  EXPECT_EQ(step_with({3, 8}), 34 * kSecond);  // the best of all: 1, 2 and 3
}

TEST(DdpStep, ABucketThatIsReadyWaitsForThoseBeforeIt) {
  Profile profile = ready_in_turn({1, 4}, {9, 1});
  profile.backward = 9 * kSecond;
  profile.ddp->bucket_bytes = {1};
  EXPECT_EQ(ddp_step(profile, one_second_a_byte(0)), 10 * kSecond);
  profile.ddp->rebuilds_buckets = false;
  EXPECT_EQ(ddp_step(profile, one_second_a_byte(0)), 14 * kSecond);
}

TEST(DdpStep, CopiesBackWhileLaterBucketsTravel) {
  Profile profile = ready_in_turn({2, 6}, {1, 4});
  profile.ddp->bucket_bytes = {1};
  profile.copy_per_byte = kSecond / 2.0;
  EXPECT_EQ(ddp_step(profile, one_second_a_byte(0)), 13 * kSecond);
  profile.ddp->copies_back = false;
  EXPECT_EQ(ddp_step(profile, one_second_a_byte(0)), 10 * kSecond);
}

TEST(Networks, EachRankSendsTwiceTheOthersShare) {
  for (Carrier carrier : {Carrier::kGloo, Carrier::kNccl, Carrier::kSennit}) {
    const Network network = summing(1000, kSecond);
    EXPECT_EQ(link_on(network, carrier, 2).whole().transfer(1000), kSecond);
    EXPECT_EQ(link_on(network, carrier, 4).whole().transfer(1000), kSecond * 3 / 2);
  }
}

TEST(Networks, OnlyARingPaysTheLatencyOnceForEachRank) {
  auto latencies = [](Carrier carrier, int ranks) {
    auto lone = [&](Time latency) {
      const Cost cost = link_on({.bandwidth = 1e9, .latency = latency}, carrier, ranks).whole();
      return cost.start + cost.latency;
    };
    return (lone(kMillisecond) - lone(0)) / kMillisecond;
  };
  EXPECT_EQ(latencies(Carrier::kGloo, 64), 126);
  EXPECT_EQ(latencies(Carrier::kNccl, 64), 12);
  EXPECT_EQ(latencies(Carrier::kSennit, 64), 2);
  EXPECT_EQ(latencies(Carrier::kSennit, 4096), 4);
}

TEST(Networks, AMeasurementLeadsBackToItsNetwork) {
  const Network network = {.bandwidth = 25e9, .latency = 700'000};
  for (Carrier carrier : {Carrier::kGloo, Carrier::kNccl, Carrier::kSennit}) {
    const Link link = link_on(network, carrier, 6);
    const Cost lone = {link.whole().start + link.whole().latency + 2 * link.host, link.whole().per_byte};
    const Network found = network_behind({carrier, 6, 6, lone});
    EXPECT_NEAR(found.bandwidth, network.bandwidth, 1);
    EXPECT_EQ(found.latency, network.latency);
  }
  EXPECT_EQ(network_behind({Carrier::kGloo, 2, 2, {0, 1}}).latency, 0);
}

// With many small layers, DDP nears F + max(B, C), and a free schedule max(F + B, C).
TEST(Scaling, NearsTheCeilingsOfBothSchedules) {
  Profile profile = stack(100, 100 * kMiB);
  profile.ddp = DdpSettings{.bucket_bytes = {1}};
  for (Time communication : {100, 300, 600}) {
    const Network network = summing(100 * kMiB, communication * kMillisecond);
    const double ddp = 100 + std::max<double>(200, communication);
    const double free = std::max<double>(300, communication);
    EXPECT_THAT(milliseconds(predict_step(profile, Trainer::kDdp, 2, network)),
                testing::AllOf(testing::Ge(ddp), testing::Le(1.1 * ddp)));
    EXPECT_THAT(milliseconds(predict_step(profile, Trainer::kSennit, 2, network)),
                testing::AllOf(testing::Ge(free), testing::Le(1.05 * free)));
  }
}

TEST(Scaling, EachObstacleToOverlapCostsTime) {
  Profile profile = stack(24, 96 * kMiB);
  auto step = [&] { return milliseconds(predict_step(profile, Trainer::kSennit, 2, summing(96 * kMiB, kSecond / 2))); };
  EXPECT_LT(step(), 530);
  profile.needs_norms = true;
  profile.overlap = Overlap::kBackward;
  EXPECT_GE(step(), 600);
  EXPECT_LT(step(), 620);

  // Loading data hides all-gathers, but not the reductions that clipping waits for: 250 ms, against 200 of backward.
  profile.overlap = Overlap::kBoth;
  profile.after_update = kSecond;
  EXPECT_GT(step(), 1350);
  profile.needs_norms = false;
  EXPECT_LT(step(), 1310);
}

TEST(Scaling, AModelThatTheLayerRefusesKeepsItsBuckets) {
  Profile profile = stack(24, 96 * kMiB);
  profile.overlap = Overlap::kNone;
  const Network network = summing(96 * kMiB, kSecond / 2);
  EXPECT_NEAR(milliseconds(predict_step(profile, Trainer::kSennit, 2, network)),
              milliseconds(predict_step(profile, Trainer::kDdp, 2, network)), 2);
}

TEST(Scaling, AScriptWithoutDdpIsChargedTheCopiesIntoBuckets) {
  Profile profile = stack(10, 100'000'000);
  profile.copy_per_byte = 0.1;
  const Time without = predict_step(profile, Trainer::kDdp, 2, {.bandwidth = kEndless});
  profile.ddp.emplace();
  EXPECT_EQ(without - predict_step(profile, Trainer::kDdp, 2, {.bandwidth = kEndless}), 10 * kMillisecond);
}

TEST(Scaling, NamesEachLimit) {
  const Profile even = stack(24, 96 * kMiB);
  Profile embedded = even;
  embedded.gradients.front().bytes = 400 * kMiB;
  for (Trainer trainer : kTrainers) {
    EXPECT_EQ(predict(even, trainer, 2, summing(96 * kMiB, 10 * kMillisecond)).limit, Limit::kCompute);
    EXPECT_EQ(predict(even, trainer, 2, summing(96 * kMiB, kSecond)).limit, Limit::kBandwidth);
    EXPECT_EQ(predict(embedded, trainer, 2, summing(496 * kMiB, 150 * kMillisecond)).limit, Limit::kLateGradients);
    EXPECT_EQ(predict(even, trainer, 2, {.bandwidth = 1e11, .latency = 50 * kMillisecond}).limit, Limit::kLatency);
  }
}

TEST(Scaling, ManyTinyTensorsAreLimitedByTheLayerWhichIsNotChargedTwice) {
  Profile profile = stack(1000, kMiB);
  const Network fast = {.bandwidth = 1e11};
  EXPECT_EQ(predict(profile, Trainer::kSennit, 2, fast).limit, Limit::kOverhead);
  EXPECT_EQ(predict(profile, Trainer::kDdp, 2, fast).limit, Limit::kCompute);
  take_out_overlap_layer(profile);
  EXPECT_LT(milliseconds(predict_step(profile, Trainer::kDdp, 2, fast)), 260);
  EXPECT_NEAR(milliseconds(predict_step(profile, Trainer::kSennit, 2, fast)), 300, 3);
}

TEST(Scaling, OneRankIsTheProfileItself) {
  for (Trainer trainer : kTrainers) {
    const Prediction prediction = predict(stack(3, kMiB), trainer, 1, {.bandwidth = 1e3});
    EXPECT_EQ(prediction.step, 300 * kMillisecond);
    EXPECT_EQ(prediction.scaling_factor, 1);
  }
}

TEST(Scaling, RefusesAStepThatWouldOverflow) {
  for (Trainer trainer : kTrainers) {
    EXPECT_TRUE(test::fails_with([&] { predict(stack(2, Bytes{1} << 42), trainer, 2, {.bandwidth = 1e3}); },
                                 Fault::kInvalidArgument, {"too long"}));
  }
}

Profile random_profile(std::mt19937_64& random) {
  auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  Profile profile;
  profile.forward = 1 + up_to(kSecond);
  profile.backward = up_to(kSecond);
  for (Time* part : {&profile.before_update, &profile.update, &profile.after_update}) *part = up_to(kSecond / 10);
  for (int64_t count = 1 + up_to(20); count > 0; --count) {
    const Bytes bytes = profile.gradients.empty() ? 1 + up_to(kMiB) : up_to(Bytes{1} << up_to(27));
    profile.gradients.push_back({bytes, up_to(profile.forward), up_to(profile.backward), static_cast<int>(up_to(1))});
  }
  profile.on_gpu = up_to(1) == 1;
  profile.needs_norms = up_to(1) == 1;
  profile.overlap = static_cast<Overlap>(up_to(2));
  profile.copy_per_byte = 0.1 * up_to(2);
  if (up_to(1) == 1) profile.ddp = DdpSettings{{up_to(kMiB), up_to(50 * kMiB)}, up_to(1) == 1, up_to(1) == 1};
  return profile;
}

TEST(Scaling, NoStepBeatsComputeOrTheWireAndEnoughIsEnough) {
  for (int seed = 0; seed < (test::full_run() ? 1000 : 40); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Profile profile = random_profile(random);
    const int ranks = 2 << (random() % 12);
    Network network = {.bandwidth = 1e8 * (1 + random() % 200), .latency = static_cast<Time>(random() % kMillisecond)};
    double bits = 0;
    for (const Gradient& gradient : profile.gradients) bits += 8.0 * gradient.bytes;
    for (Trainer trainer : kTrainers) {
      const Prediction prediction = predict(profile, trainer, ranks, network);
      EXPECT_LE(prediction.scaling_factor, 1 + 1e-6);
      EXPECT_GE(prediction.step, 2e9 * bits * (ranks - 1) / ranks / network.bandwidth);

      auto step_at = [&](double bandwidth) {
        return static_cast<double>(predict_step(profile, trainer, ranks, {bandwidth, network.latency}));
      };
      EXPECT_LE(step_at(prediction.enough_bandwidth), 1.01 * step_at(kEndless) + 1);
      EXPECT_GT(step_at(prediction.enough_bandwidth / 3), 1.01 * step_at(kEndless));
    }
  }
}

}  // namespace
}  // namespace sennit::training
