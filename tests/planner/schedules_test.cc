#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "tests/planner/clusters.h"
#include "tests/planner/model.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

// The first violation, or nothing.
std::string verdict(const CallModel& call, std::mt19937& random) {
  try {
    for (int rank = 0; rank < call.size(); ++rank) {
      for (const Schedule& block : call.ranks[rank].blocks) check_form(block, rank, call.size());
    }
    check_ordering(call);
    bool rank_order = algorithms::keeps_rank_order(call.ranks[0].plan.algorithm);
    check_results(call, 1, rank_order, random);
    if (call.ranks[0].plan.blocks > 1) check_results(call, 2 + random() % 4, rank_order, random);
  } catch (const Violation& violation) {
    return violation.what();
  }
  return "";
}

uint64_t largest_message(const CallModel& call) {
  uint64_t largest = 0;
  for (const RankModel& rank : call.ranks) {
    for (const Schedule& block : rank.blocks) {
      for (const Step& step : block.steps) largest = std::max(largest, step.action == Action::kSend ? step.bytes : 0);
    }
  }
  return largest;
}

class Schedules : public testing::Test {
 protected:
  bool coin() { return random_() % 2 == 0; }
  uint64_t count_up_to(uint64_t most) { return random_() % 4 == 0 ? 0 : random_() % (most + 1); }

  // Hosts are equal and contiguous, equal and interleaved, or at random.
  Cluster random_cluster(int ranks) {
    int hosts = 1 + static_cast<int>(random_() % std::min(ranks, 7));
    uint64_t style = random_() % 3;
    Cluster cluster = cluster_of(ranks, [&](int rank) {
      if (style == 0) return rank * hosts / ranks;
      return style == 1 ? rank % hosts : static_cast<int>(random_() % hosts);
    });
    cluster.block_size = random_() % 4 == 0 ? 0 : 64 >> (narrowed_ ? 1 : 0);
    return cluster;
  }

  Shape random_shape(Collective collective, int ranks, uint64_t count) {
    Shape shape = shape_of(collective, count, !narrowed_ && coin() ? DataType::kFloat64 : DataType::kFloat32);
    if (reduces(collective)) {
      shape.op = coin() ? ReduceOp::kAvg : ReduceOp::kSum;
      shape.premultiplied = shape.op == ReduceOp::kSum && coin();
    }
    if (collective >= Collective::kBroadcast && collective <= Collective::kScatter && coin()) {
      shape.root = static_cast<int>(random_() % ranks);
    }
    if ((collective == Collective::kReduceScatter || collective == Collective::kAllGather) && coin()) {
      shape.count = 0;
      for (int rank = 0; rank < ranks; ++rank) shape.shares.push_back(count_up_to(count));
    }
    return shape;
  }

  // Each rank decides for itself whether it is in place.
  void prove(const Cluster& cluster, const Shape& shape, Plan plan) {
    std::vector<Shape> shapes(cluster.size(), shape);
    for (Shape& own : shapes) own.in_place = coin();
    plan.streaming = coin();
    CallModel call(cluster, shapes, std::vector(cluster.size(), plan));
    ASSERT_EQ(verdict(call, random_), "") << cluster.size() << " ranks on " << cluster.layout.hosts << " hosts, count "
                                          << shape.count << ", root " << shape.root << ": " << describe(plan);
    if (cluster.block_size != 0) {
      ASSERT_LE(largest_message(call), cluster.block_size) << describe(plan);
    }
    if (!plan.empty) (plan.blocks > 1 ? pipelined_ : single_).insert(plan.algorithm);
  }

  void prove_all_plans(Collective collective, int ranks, uint64_t count) {
    constexpr uint32_t kMostBlocks = 8;
    if (narrowed_ && ranks == 1) return;
    Cluster cluster = random_cluster(ranks);
    Shape shape = random_shape(collective, ranks, count);
    for (const Plan& plan : all_plans(cluster, shape, narrowed_)) {
      if (plan.blocks <= kMostBlocks && !HasFailure()) prove(cluster, shape, plan);
    }
  }

  // `expected` guards against a sample that misses an algorithm.
  void prove_collective(Collective collective, const std::set<Algorithm>& expected) {
    bool one_buffer = !algorithms::Problem(hosts_of(1, 1), shape_of(collective, 0)).has_shares();
    for (int round = 0; round < (full_run() ? 24 : 4); ++round) {
      for (int ranks = 1; ranks <= 17; ++ranks) {
        for (int count : {0, 1, ranks - 1, 5, 37}) prove_all_plans(collective, ranks, count);
        if (one_buffer) prove_all_plans(collective, ranks, 20 * ranks + 3);
      }
    }
    for (int ranks : full_run() ? std::vector{24, 27, 31, 32, 50, 64, 97} : std::vector{31, 36}) {
      for (int count : {0, 3, one_buffer ? 5 * ranks + 1 : 9}) prove_all_plans(collective, ranks, count);
    }
    single_.erase(Algorithm::kLocal);
    pipelined_.erase(Algorithm::kLocal);
    EXPECT_EQ(single_, expected);
    EXPECT_EQ(pipelined_, expected);
  }

  // Pieces are laid out in a random order, with gaps.
  std::vector<Shape> random_exchanges(int ranks, bool in_place) {
    std::vector<Shape> shapes(ranks, shape_of(Collective::kAllToAll, 0, DataType::kInt64));
    for (Shape& shape : shapes) shape.exchanges.resize(ranks);
    for (int from = 0; from < ranks; ++from) {
      for (int to = 0; to < ranks; ++to) {
        uint64_t count = in_place && to < from ? shapes[to].exchanges[from].send_count : count_up_to(26);
        shapes[from].exchanges[to].send_count = shapes[to].exchanges[from].receive_count = count;
      }
    }
    for (Shape& shape : shapes) {
      shape.in_place = in_place && coin();
      uint64_t first = random_() % ranks;
      Exchange next;
      for (int i = 0; i < ranks; ++i) {
        Exchange& exchange = shape.exchanges[(first + i) % ranks];
        exchange.send_offset = next.send_offset;
        exchange.receive_offset = next.receive_offset;
        next.send_offset += exchange.send_count + i % 3;
        next.receive_offset += exchange.receive_count + i % 3;
      }
    }
    return shapes;
  }

  std::mt19937 random_{1};
  bool narrowed_ = false;
  std::set<Algorithm> single_;
  std::set<Algorithm> pipelined_;
};

CallModel planned(const Cluster& cluster, const std::vector<Shape>& shapes) {
  std::vector<Plan> plans(shapes.size());
  std::ranges::transform(shapes, plans.begin(), [&](const Shape& shape) { return plan_call(cluster, shape); });
  return {cluster, shapes, plans};
}

using enum Algorithm;

TEST_F(Schedules, AllReduce) {
  prove_collective(Collective::kAllReduce,
                   {kOneShot, kDirect, kExchange, kRadix, kRing, kTree, kTwoLevel, kTwoLevelExchange});
}
TEST_F(Schedules, ReduceScatter) { prove_collective(Collective::kReduceScatter, {kDirect, kRadix, kRing}); }
TEST_F(Schedules, AllGather) { prove_collective(Collective::kAllGather, {kDirect, kRadix, kRing}); }
TEST_F(Schedules, Broadcast) { prove_collective(Collective::kBroadcast, {kDirect, kSplit, kTree}); }
TEST_F(Schedules, Reduce) { prove_collective(Collective::kReduce, {kDirect, kSplit, kTree}); }
TEST_F(Schedules, Gather) { prove_collective(Collective::kGather, {kDirect}); }
TEST_F(Schedules, Scatter) { prove_collective(Collective::kScatter, {kDirect}); }
TEST_F(Schedules, AllToAll) { prove_collective(Collective::kAllToAll, {kDirect}); }

class NarrowedSchedules : public Schedules {
 protected:
  NarrowedSchedules() { narrowed_ = true; }
};

TEST_F(NarrowedSchedules, AllReduce) {
  prove_collective(Collective::kAllReduce,
                   {kOneShot, kDirect, kExchange, kRadix, kRing, kTree, kTwoLevel, kTwoLevelExchange});
}
TEST_F(NarrowedSchedules, ReduceScatter) { prove_collective(Collective::kReduceScatter, {kDirect, kRadix, kRing}); }
TEST_F(NarrowedSchedules, Reduce) { prove_collective(Collective::kReduce, {kDirect, kSplit, kTree}); }

TEST_F(Schedules, Barrier) {
  for (int ranks = 1; ranks <= 40; ++ranks) prove_all_plans(Collective::kBarrier, ranks, 0);
}

TEST_F(Schedules, PiecesCutAtCacheLines) {
  for (Collective collective : {Collective::kAllReduce, Collective::kReduceScatter, Collective::kBroadcast}) {
    for (int ranks : {2, 3, 6}) {
      Cluster cluster = cluster_of(ranks, [](int rank) { return rank % 2; });
      cluster.block_size = 2500;
      Shape shape = shape_of(collective, 4001);
      for (const Plan& plan : all_plans(cluster, shape)) prove(cluster, shape, plan);
    }
  }
}

TEST_F(Schedules, UnevenAllToAll) {
  for (int round = 0; round < (full_run() ? 40 : 8); ++round) {
    for (int ranks = 1; ranks <= 17; ++ranks) {
      ASSERT_EQ(verdict(planned(random_cluster(ranks), random_exchanges(ranks, coin())), random_), "") << ranks;
    }
  }
}

TEST_F(Schedules, APairThatDisagreesOnACountMeetsAMessageOfTheWrongSize) {
  Cluster cluster = hosts_of(1, 2);
  cluster.block_size = 64;
  std::vector<Shape> shapes(2, shape_of(Collective::kAllToAll, 0, DataType::kInt64));
  for (uint64_t sent = 0; sent <= 25; ++sent) {
    for (uint64_t expected = 0; expected <= 25; ++expected) {
      shapes[0].exchanges = {{}, {0, sent, 0, 0}};
      shapes[1].exchanges = {{0, 0, 0, expected}, {}};
      EXPECT_EQ(verdict(planned(cluster, shapes), random_), sent == expected ? "" : "a message has two sizes");
    }
  }
}

TEST_F(Schedules, DefaultMembersCanGatherTheirDescriptions) {
  for (int ranks : {1, 2, 5, 33, 130}) {
    Cluster cluster;
    cluster.members.resize(ranks);
    std::vector shapes(ranks, shape_of(Collective::kAllGather, sizeof(Member), DataType::kUint8));
    EXPECT_EQ(verdict(planned(cluster, shapes), random_), "") << ranks;
    prepare(cluster);
    EXPECT_EQ(verdict(planned(cluster, shapes), random_), "") << ranks;
  }
}

// The checks above mean something only if they notice a broken schedule. On two ranks in place, one-shot is a send, a
// receive and a reduction that waits for both.
TEST_F(Schedules, TheModelNoticesBrokenSchedules) {
  Cluster cluster = hosts_of(1, 2);
  cluster.algorithm = AlgorithmChoice::kOneShot;
  Shape shape = shape_of(Collective::kAllReduce, 4);
  shape.in_place = true;
  auto verdict_after = [&](auto damage) {
    CallModel call = planned(cluster, {shape, shape});
    damage(call.ranks[0].blocks[0]);
    return verdict(call, random_);
  };
  EXPECT_EQ(verdict_after([](Schedule& s) { std::swap(s.sources[0], s.sources[1]); }), "a sum is not in rank order");
  EXPECT_EQ(verdict_after([](Schedule& s) { s.steps[2].divisor = 2; }), "a sum is divided wrongly");
  EXPECT_EQ(verdict_after([](Schedule& s) { s.steps[1].final = true; }), "rank 0 uses a final place again");
  EXPECT_EQ(verdict_after([](Schedule& s) { s.sources[0].offset += 4; }), "a step leaves its buffer");
  EXPECT_EQ(verdict_after([](Schedule& s) {
              s.steps[0].successors = 0;
              s.steps[2].waits_for = 1;
            }),
            "two steps of rank 0 race");
}

}  // namespace
}  // namespace sennit::test
