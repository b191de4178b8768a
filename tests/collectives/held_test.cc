// The all-reduce whose all-gather waits for the caller.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

using Held = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Held);

sennit_held* hold(const Rank& me, Trial& trial, const Case& what, uint64_t block_count, sennit_request** request) {
  sennit_held* held = nullptr;
  must(sennit_all_reduce_held(me.group, trial.input(), trial.output(), what.count, static_cast<sennit_type>(what.type),
                              static_cast<sennit_op>(what.op), block_count, 0, &held, request));
  return held;
}

// Each rank has its own order and priorities.
void release_all(const Rank& me, sennit_held* held) {
  std::vector<uint64_t> order(sennit_held_blocks(held));
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(me.rank));
  std::vector<sennit_request*> requests;
  for (uint64_t block : order) {
    must(sennit_held_release(held, block, static_cast<int>(mix(me.rank, block) % 3), &requests.emplace_back()));
  }
  for (sennit_request* request : requests) must(sennit_wait(request));
}

// Owners check their sums and add 1. So the result also shows that each element has exactly one owner.
void change_parts_and_release(const Rank& me, uint64_t count, uint64_t block_count, bool in_place) {
  SCOPED_TRACE(testing::Message() << count << " elements in blocks of " << block_count << ", in place " << in_place);
  Case what{.count = count, .type = DataType::kUint32, .in_place = in_place};
  Trial trial(me.group, what);
  std::span output(reinterpret_cast<uint32_t*>(trial.output()), count);
  std::span sums(reinterpret_cast<const uint32_t*>(trial.expected_output()), count);
  sennit_held* held = hold(me, trial, what, block_count, nullptr);

  uint64_t stride = block_count != 0 ? block_count : std::max<uint64_t>(count, 1);
  EXPECT_EQ(sennit_held_blocks(held), std::max<uint64_t>(1, (count + stride - 1) / stride));
  for (uint64_t block = 0; block < sennit_held_blocks(held); ++block) {
    uint64_t offset = 0;
    uint64_t length = 0;
    must(sennit_held_part(held, block, &offset, &length));
    if (offset < block * stride || offset + length > std::min(count, (block + 1) * stride)) {
      give_up("a part lies outside its block");
    }
    for (uint64_t i = offset; i < offset + length; ++i) {
      if (output[i]++ != sums[i]) give_up("the owner's element " + std::to_string(i) + " is not the sum");
    }
  }

  run_case(me.group, {.kind = Kind::kAllGather, .count = 1009});
  release_all(me, held);
  for (uint32_t& element : output) --element;
  trial.check();
}

TEST_P(Held, OwnersReadAndChangeTheirParts) {
  constexpr std::array<std::array<uint64_t, 2>, 8> kCuts = {
      {{0, 0}, {0, 4}, {1, 0}, {7, 1}, {1009, 100}, {1009, 5000}, {300007, 0}, {300007, 70001}}};
  for (int size : {1, 2, 3, 5}) {
    run_job(ranks(size), [&](Rank& me) {
      for (auto [count, block_count] : kCuts) {
        for (bool in_place : {false, true}) change_parts_and_release(me, count, block_count, in_place);
      }
    });
  }
}

TEST_P(Held, UnderEveryAlgorithmWithTinyMessages) {
  for (const char* algorithm : {"one-shot", "direct", "radix", "ring", "two-level"}) {
    run_job(ranks(4, {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "64"}}),
            [](Rank& me) { change_parts_and_release(me, 2003, 301, true); });
  }
}

TEST_P(Held, ReleasedBeforeItsReductionEnds) {
  run_job(ranks(3), [](Rank& me) {
    Case what{.count = 400009, .type = DataType::kBfloat16, .op = ReduceOp::kAvg, .misalignment = 2};
    Trial trial(me.group, what);
    sennit_request* reduction = nullptr;
    release_all(me, hold(me, trial, what, 50021, &reduction));
    must(sennit_wait(reduction));
    trial.check();
  });
}

TEST_P(Held, ABlockArrivesWhileEarlierOnesAreHeld) {
  run_job(ranks(3), [](Rank& me) {
    constexpr uint64_t kBlock = 100003;
    constexpr size_t kBlockBytes = kBlock * sizeof(int32_t);
    Case what{.count = 4 * kBlock};
    Trial trial(me.group, what);
    sennit_held* held = hold(me, trial, what, kBlock, nullptr);
    for (uint64_t block : {3, 1, 2, 0}) {
      must(sennit_held_release(held, block, 0, nullptr));
      size_t at = block * kBlockBytes;
      EXPECT_EQ(std::memcmp(trial.output() + at, trial.expected_output() + at, kBlockBytes), 0) << "block " << block;
    }
    trial.check();
  });
}

TEST_P(Held, TwoAreReleasedInOppositeOrders) {
  run_job(ranks(2), [](Rank& me) {
    std::array cases = {Case{.count = 200003}, Case{.count = 100003}};
    std::array trials = {Trial(me.group, cases[0]), Trial(me.group, cases[1])};
    std::array helds = {hold(me, trials[0], cases[0], 0, nullptr), hold(me, trials[1], cases[1], 0, nullptr)};
    sennit_request* first = nullptr;
    must(sennit_held_release(helds[me.rank], 0, 0, &first));
    me.meet();
    must(sennit_held_release(helds[1 - me.rank], 0, 0, nullptr));
    must(sennit_wait(first));
    for (const Trial& trial : trials) trial.check();
  });
}

TEST_P(Held, RefusesUnknownBlocksAndSecondReleases) {
  run_job(ranks(2), [](Rank& me) {
    Case what{.count = 20};
    Trial trial(me.group, what);
    sennit_held* held = hold(me, trial, what, 10, nullptr);
    uint64_t offset = 0;
    uint64_t count = 0;
    EXPECT_TRUE(fails_with(sennit_held_part(held, 2, &offset, &count), SENNIT_INVALID_ARGUMENT, {"block"}));
    EXPECT_TRUE(fails_with(sennit_held_part(held, 0, nullptr, &count), SENNIT_INVALID_ARGUMENT, {"offset"}));
    EXPECT_TRUE(fails_with(sennit_held_release(held, 2, 0, nullptr), SENNIT_INVALID_ARGUMENT, {"block"}));
    must(sennit_held_release(held, 1, 0, nullptr));
    EXPECT_TRUE(fails_with(sennit_held_release(held, 1, 0, nullptr), SENNIT_INVALID_ARGUMENT, {"block"}));
    must(sennit_held_release(held, 0, 0, nullptr));
    trial.check();
  });
}

TEST_P(Held, ARankThatLeavesWithoutReleasingFailsTheOthers) {
  run_job(ranks(3), [](Rank& me) {
    Case what{.count = 100003};
    Trial trial(me.group, what);
    sennit_held* held = hold(me, trial, what, 0, nullptr);
    me.meet();
    if (me.rank != 2) {
      EXPECT_TRUE(fails_with(sennit_held_release(held, 0, 0, nullptr), SENNIT_PEER_LOST, {"rank 2"}));
    }
    me.destroy_group();
  });
}

}  // namespace
}  // namespace sennit::test
