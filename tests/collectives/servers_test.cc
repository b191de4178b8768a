// Reduction servers that stay alive: results, admission and limits.
#include <list>
#include <random>

#include "tests/collectives/served.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

void run_random_cases(const Rank& me, int cases) {
  std::mt19937_64 random(me.size);
  for (int i = 0; i < cases; ++i) {
    Case what{.count = 1 + random() % (uint64_t{1} << random() % 17), .seed = random()};
    what.type = static_cast<DataType>(random() % kDataTypes);
    what.op = static_cast<ReduceOp>(random() % (is_float(what.type) ? kReduceOps : kReduceOpsWithBitwise));
    what.premultiplied = what.op == ReduceOp::kSum && random() % 2 == 0;
    what.in_place = random() % 2 == 0;
    what.misalignment = random() % 3 * size_of(what.type);
    run_case(me.group, what);
  }
}

TEST_P(Served, EveryTypeAndReductionIsRightWithFewerServersThanWorkersOrMore) {
  start_servers(3);
  for (int size : {2, 3, 5}) {
    run_job(workers(size), [](Rank& me) { run_random_cases(me, full_run() ? 400 : 40); });
  }
  run_job(workers(4, {{"SENNIT_BLOCK_SIZE", "4K"}}), [](Rank& me) { run_random_cases(me, 20); });
  EXPECT_EQ(groups_served(), 3 * 4);
  EXPECT_EQ(logged({"carrying on without"}), 0);
}

TEST_P(Served, HostsOfSeveralRanksReduceWithinThemselvesFirst) {
  start_servers(2);
  for (std::string hosts : {"aabbcc", "abcab", "aaabbcc"}) {
    JobSpec spec = workers(static_cast<int>(hosts.size()));
    for (int rank = 0; rank < spec.size; ++rank) spec.settings_of_rank[rank] = {{"NCCL_HOSTID", hosts.substr(rank, 1)}};
    if (GetParam() == std::string("shm")) GTEST_SKIP() << "shared memory does not lead from one host to another";
    run_job(spec, [](Rank& me) { run_random_cases(me, full_run() ? 200 : 25); });
  }
  EXPECT_EQ(groups_served(), 2 * 3);
}

TEST_P(Served, SumsHaveTheBitsOfRankOrderOnEitherWire) {
  constexpr size_t kCount = 300'001;
  auto sums_under = [](const JobSpec& spec) {
    std::vector<std::vector<float>> sums(spec.size, std::vector<float>(kCount));
    run_job(spec, [&](Rank& me) {
      std::vector<float>& mine = sums[me.rank];
      for (size_t i = 0; i < kCount; ++i) mine[i] = static_cast<float>(static_cast<int32_t>(mix(me.rank, i))) / 7;
      std::vector<float> copy = mine;
      const float* input = me.rank % 2 == 0 ? mine.data() : copy.data();
      must(sennit_all_reduce(me.group, input, mine.data(), kCount, SENNIT_FLOAT32, SENNIT_AVG, 0, nullptr));
    });
    return sums;
  };
  start_servers(2);
  for (const char* wire : {"exact", "bf16"}) {
    Variables settings = {{"SENNIT_WIRE", wire}, {"SENNIT_DETERMINISTIC", "1"}};
    EXPECT_TRUE(sums_under(workers(3, settings)) == sums_under(ranks(3, settings))) << wire;
  }
  EXPECT_EQ(groups_served(), 2 * 2);
}

TEST_P(Served, OtherCollectivesAndGroupsOfOneLeaveTheServersAlone) {
  start_servers(1);
  run_job(workers(1), [](Rank& me) { run_case(me.group, {.count = 100'000}); });
  run_job(workers(3), [](Rank& me) {
    for (Kind kind : std::span(kAllKinds).subspan(1)) run_case(me.group, {.kind = kind, .count = 20'000});
    run_case(me.group, {.count = 0});
  });
  EXPECT_EQ(logged({"serving a group", "on 3 hosts"}), 1);
  EXPECT_EQ(groups_served(), 0);
}

TEST_P(Served, NoOrderOfPrioritiesDeadlocksInTheLeastMemory) {
  servers::ServerOptions scarce = usual_options();
  scarce.memory = 8 << 20;
  start_servers(2, {}, scarce);
  run_job(workers(3), [](Rank& me) {
    std::list<Trial> trials;
    std::vector<sennit_request*> requests;
    for (uint64_t i = 0; i < 24; ++i) {
      Case what{
          .count = 100'000 + i, .in_place = i % 2 == 0, .priority = static_cast<int>(mix(me.rank, i) % 8), .seed = i};
      must(trials.emplace_back(me.group, what).start(&requests.emplace_back()));
    }
    for (sennit_request* request : requests) must(sennit_wait(request));
    for (const Trial& trial : trials) trial.check();
  });
  EXPECT_EQ(groups_served(), 2);
}

TEST_P(Served, AGroupThatWaitsForALateRankHoldsUpNoOther) {
  start_servers(1);
  run_job(workers(3), [](Rank& me) {
    sennit_group* other = nullptr;
    must(sennit_group_split(me.group, 0, me.rank, &other));
    Trial late(me.group, {.count = 1 << 20, .priority = 5});
    sennit_request* request = nullptr;
    if (me.rank != 0) must(late.start(&request));
    run_case(other, {.count = 1 << 20});
    if (me.rank == 0) must(late.start(&request));
    must(sennit_wait(request));
    late.check();
    sennit_group_destroy(other);
  });
  EXPECT_EQ(groups_served(), 2);
}

TEST_P(Served, RanksThatDisagreeOnACallAreTold) {
  start_servers(2);
  for (uint64_t odd_count : {0, 1, 99'999}) {
    run_job(workers(3), [&](Rank& me) {
      Trial trial(me.group, {.count = me.rank == 2 ? odd_count : 100'000});
      EXPECT_TRUE(fails_with(trial.start(nullptr), SENNIT_MISMATCH, {"disagree"}));
      me.meet();
    });
  }
}

TEST_P(Served, RanksThatNameDifferentServersAreRefused) {
  start_servers(1);
  JobSpec spec = workers(2);
  spec.settings_of_rank[1] = {{"SENNIT_SERVERS", ""}};
  spec.may_fail_to_start = true;
  run_job(spec, [](Rank& me) {
    EXPECT_TRUE(fails_with(me.start, SENNIT_MISMATCH, {"SENNIT_SERVERS is a list", "but unset on rank 1"}));
  });
}

TEST_P(Served, OnlyAJobWithTheTokenIsAdmittedAndOnlyAServerWithItIsBelieved) {
  servers::ServerOptions local = usual_options();
  local.address = "127.0.0.1";
  start_servers(1, {{"SENNIT_TOKEN", "made up"}}, local);
  start_servers(1);
  for (const char* token : {"made up\n", "mistyped", ""}) {
    run_job(workers(2, {{"SENNIT_TOKEN", token}}), [](Rank& me) { run_case(me.group, {.count = 10'000}); });
  }
  EXPECT_EQ(logged({"carrying on without", "it has another SENNIT_TOKEN"}), 1);
  EXPECT_EQ(logged({"carrying on without", "it admits only jobs that have its SENNIT_TOKEN"}), 1);
  EXPECT_EQ(logged({"carrying on without", "it has no SENNIT_TOKEN"}), 2);
  EXPECT_EQ(groups_served(), 2);
  EXPECT_EQ(logged({"made up"}), 0);
}

TEST_P(Served, AGroupPastTheLimitsIsRefusedAndAnotherFitsOnceOneHasLeft) {
  servers::ServerOptions one_group = usual_options();
  one_group.most_groups = 1;
  servers::ServerOptions little_memory = usual_options();
  little_memory.memory = 3 << 20;
  start_servers(1, {}, one_group);
  start_servers(1, {}, little_memory);
  for (int round = 1; round <= 2; ++round) {
    run_job(workers(3), [](Rank& me) {
      sennit_group* second = nullptr;
      must(sennit_group_split(me.group, 0, me.rank, &second));
      for (sennit_group* group : {second, me.group}) run_case(group, {.count = 10'000});
      sennit_group_destroy(second);
    });
    EXPECT_EQ(logged({"carrying on without", "raise its --max-groups"}), round);
    EXPECT_EQ(logged({"carrying on without", "would need 5 MiB; raise its --memory"}), round);
    EXPECT_TRUE(eventually([&] { return logged({"no longer serving"}) == 2 * round; }));
  }
  EXPECT_EQ(groups_served(), 4);
}

}  // namespace
}  // namespace sennit::test
