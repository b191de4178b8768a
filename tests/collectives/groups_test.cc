// Sub-groups, and what groups cost.
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

using Groups = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Groups);

using OwnedGroup = std::unique_ptr<sennit_group, decltype(&sennit_group_destroy)>;

OwnedGroup split(sennit_group* parent, int color, int key = 0) {
  sennit_group* group = nullptr;
  must(sennit_group_split(parent, color, key, &group));
  return {group, sennit_group_destroy};
}

// The ranks that the members of `group` have in the whole job.
std::vector<int32_t> members_of(const OwnedGroup& group, const Rank& me) {
  std::vector<int32_t> members(sennit_group_size(group.get()));
  must(sennit_all_gather(group.get(), &me.rank, members.data(), 1, SENNIT_INT32, 0, nullptr));
  EXPECT_EQ(members.at(sennit_group_rank(group.get())), me.rank);
  return members;
}

struct Resources {
  ptrdiff_t descriptors = entries_in("/proc/self/fd");
  ptrdiff_t threads = entries_in("/proc/self/task");
  int shared_mappings = 0;
  int private_mappings = 0;

  Resources() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      ++(line.at(line.find(' ') + 4) == 's' ? shared_mappings : private_mappings);
    }
  }

  static ptrdiff_t entries_in(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }
};

// The allocator keeps private mappings of its own, so those may grow, by less than one leak per group would.
void expect_back_to(const Resources& before) {
  eventually([&] { return Resources().threads <= before.threads && Resources().descriptors <= before.descriptors; });
  Resources after;
  EXPECT_LE(after.descriptors, before.descriptors);
  EXPECT_LE(after.threads, before.threads);
  EXPECT_LE(after.shared_mappings, before.shared_mappings);
  EXPECT_LE(after.private_mappings, before.private_mappings + 200);
}

double cpu_seconds() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

TEST_P(Groups, SplitByColourAndKey) {
  run_job(ranks(6), [](Rank& me) {
    constexpr std::array kColors = {7, 2, 7, -1, 7, 2};
    constexpr std::array kKeys = {5, 0, -3, 0, 5, 0};
    OwnedGroup group = split(me.group, kColors[me.rank], kKeys[me.rank]);
    EXPECT_EQ(group == nullptr, me.rank == 3);
    if (group == nullptr) return;
    EXPECT_EQ(members_of(group, me), kColors[me.rank] == 7 ? (std::vector{2, 0, 4}) : (std::vector{1, 5}));
    for (Kind kind : kAllKinds) run_case(group.get(), {.kind = kind, .count = 10007, .root = 1});
  });
}

TEST_P(Groups, NestAndOutliveTheirParents) {
  run_job(ranks(4), [](Rank& me) {
    OwnedGroup reversed = split(me.group, 0, -me.rank);
    me.destroy_group();
    OwnedGroup pair = split(reversed.get(), me.rank / 2);
    reversed.reset();
    OwnedGroup alone = split(pair.get(), me.rank);
    EXPECT_EQ(members_of(pair, me), (std::vector{me.rank | 1, me.rank & 2}));
    EXPECT_EQ(members_of(alone, me), std::vector{me.rank});
    run_case(pair.get(), {.count = 100003});
  });
}

TEST_P(Groups, SixtyFourAreUsedInOppositeOrders) {
  run_job(ranks(2), [](Rank& me) {
    constexpr uint64_t kGroups = 64;
    std::vector<Trial> trials;
    std::vector<OwnedGroup> groups;
    std::vector<sennit_request*> requests(kGroups);
    for (uint64_t i = 0; i < kGroups; ++i) {
      trials.emplace_back(groups.emplace_back(split(me.group, 0)).get(), Case{.count = 100003, .seed = i});
    }
    for (uint64_t i = 0; i < kGroups; ++i) must(trials[me.rank == 0 ? i : kGroups - 1 - i].start(&requests[i]));
    for (sennit_request* request : requests) must(sennit_wait(request));
    for (const Trial& trial : trials) trial.check();
  });
}

TEST_P(Groups, EachIsDrivenByItsOwnThread) {
  run_job(ranks(2), [](Rank& me) {
    std::vector<std::jthread> threads;
    for (int64_t number = 0; number < 4; ++number) {
      threads.emplace_back([number, group = split(me.group, 0)] {
        for (int64_t round = 0; round < 100; ++round) {
          std::vector<int64_t> data(1 + round * round, number + round);
          ASSERT_EQ(sennit_all_reduce(group.get(), data.data(), data.data(), data.size(), SENNIT_INT64, SENNIT_SUM, 0,
                                      nullptr),
                    SENNIT_OK)
              << sennit_last_error();
          EXPECT_TRUE(data == std::vector<int64_t>(data.size(), 2 * (number + round)));
        }
      });
    }
  });
}

TEST_P(Groups, AFailedOneLeavesItsParentAndSiblingWorking) {
  run_job(ranks(3), [](Rank& me) {
    OwnedGroup doomed = split(me.group, 0);
    OwnedGroup sibling = split(me.group, 0);
    Trial survivor(sibling.get(), {.count = 1000003});
    Trial mismatched(doomed.get(), {.count = me.rank == 1 ? 500009U : 400009U});
    sennit_request* request = nullptr;
    must(survivor.start(&request));
    EXPECT_TRUE(fails_with(mismatched.start(nullptr), SENNIT_MISMATCH));
    must(sennit_wait(request));
    survivor.check();
    run_case(me.group, {.count = 500009});
  });
}

TEST_P(Groups, FiveHundredLeaveNothingBehind) {
  run_job(ranks(3), [](Rank& me) {
    run_case(me.group, {.kind = Kind::kAllToAll, .count = 100003});  // makes every connection
    me.meet();
    Resources before;
    for (int round = 0; round < 500; ++round) {
      OwnedGroup group = split(me.group, me.rank == round % 4 ? 1 : 0);
      run_case(group.get(), {.count = 101});
    }
    me.meet();
    if (me.rank == 0) expect_back_to(before);
    me.meet();
  });
}

TEST_P(Groups, WholeJobsLeaveNothingBehind) {
  auto job = [] { run_job(ranks(3), [](Rank& me) { run_case(me.group, {.count = 100003}); }); };
  job();
  Resources before;
  for (int round = 0; round < 10; ++round) job();
  expect_back_to(before);
}

// One spinning thread would use the whole second.
TEST_P(Groups, IdleOnesAndAWaitingRankSleep) {
  run_job(ranks(2), [](Rank& me) {
    std::vector<OwnedGroup> idle;
    for (int i = 0; i < 8; ++i) run_case(idle.emplace_back(split(me.group, 0)).get(), {.count = 1009});
    me.meet();
    if (me.rank == 0) {
      double before = cpu_seconds();
      std::this_thread::sleep_for(std::chrono::seconds(1));
      EXPECT_LT(cpu_seconds() - before, 0.05);
    }
    run_case(me.group, {});
  });
}

}  // namespace
}  // namespace sennit::test
