// Operations in flight together: requests, background progress and priorities.
#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using Concurrency = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Concurrency);

constexpr size_t kMiB = size_t{1} << 20;

bool has_ended(sennit_request* request) {
  int done = 0;
  must(sennit_test(request, &done));
  return done != 0;
}

sennit_request* start_min(sennit_group* group, std::vector<uint8_t>& data, int priority) {
  sennit_request* request = nullptr;
  must(sennit_all_reduce(group, data.data(), data.data(), data.size(), SENNIT_UINT8, SENNIT_MIN, priority, &request));
  return request;
}

bool on_every_rank(const Rank& me, bool condition) {
  std::vector<uint8_t> vote = {condition};
  must(sennit_wait(start_min(me.group, vote, 0)));
  return vote[0] != 0;
}

// Priorities and the order of waiting differ from rank to rank.
void run_many_at_once(const Rank& me, size_t operations, uint64_t largest) {
  std::deque<Trial> trials;
  std::vector<sennit_request*> requests(operations);
  for (size_t i = 0; i < operations; ++i) {
    trials.emplace_back(me.group, Case{.kind = kAllKinds[mix(1, i) % kAllKinds.size()],
                                       .count = largest >> (mix(2, i) % 16),
                                       .root = static_cast<int>(mix(3, i) % me.size),
                                       .in_place = i % 2 == 0,
                                       .priority = static_cast<int>(mix(4 + me.rank, i) % 5) - 2,
                                       .seed = i});
  }
  for (size_t i = 0; i < operations; ++i) must(trials[i].start(&requests[i]));
  std::vector<size_t> order(operations);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(me.rank));
  for (size_t i : order) {
    if (!has_ended(requests[i])) must(sennit_wait(requests[i]));
    trials[i].check();
  }
}

TEST_P(Concurrency, ManyOperationsWaitedInAnyOrder) {
  for (int size : {1, 2, 3, 5}) {
    run_job(ranks(size), [](Rank& me) { run_many_at_once(me, full_run() ? 400 : 60, 100003); });
  }
}

TEST_P(Concurrency, ManyOperationsOfManyBlocks) {
  for (const char* algorithm : {"direct", "radix", "ring"}) {
    run_job(ranks(4, {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "1K"}}),
            [](Rank& me) { run_many_at_once(me, full_run() ? 200 : 40, 20011); });
  }
}

// More than any window holds, with each rank's favourites being the ones that the other neglects.
TEST_P(Concurrency, OppositePrioritiesDoNotDeadlock) {
  run_job(ranks(2), [](Rank& me) {
    constexpr int kOperations = 12;
    std::vector data(kOperations, std::vector<uint8_t>(4 * kMiB, me.rank + 1));
    std::vector<sennit_request*> requests(kOperations);
    for (int i = 0; i < kOperations; ++i) requests[i] = start_min(me.group, data[i], me.rank == 0 ? i : -i);
    for (sennit_request* request : requests) must(sennit_wait(request));
    EXPECT_TRUE(data == std::vector(kOperations, std::vector<uint8_t>(4 * kMiB, 1)));
  });
}

TEST_P(Concurrency, OneRankRunsFarAhead) {
  run_job(ranks(3), [](Rank& me) {
    std::vector<std::vector<uint8_t>> data(full_run() ? 20000 : 3000);
    std::vector<sennit_request*> requests(data.size());
    if (me.rank != 0) me.meet();
    for (size_t i = 0; i < data.size(); ++i) {
      data[i].assign(1 + i % 900, i % 200 + me.rank);
      requests[i] = start_min(me.group, data[i], 0);
    }
    if (me.rank == 0) me.meet();
    for (size_t i = 0; i < data.size(); ++i) {
      must(sennit_wait(requests[i]));
      if (data[i] != std::vector<uint8_t>(1 + i % 900, i % 200)) give_up("wrong result of call " + std::to_string(i));
    }
  });
}

TEST_P(Concurrency, ProgressWithNobodyWaiting) {
  run_job(ranks(3), [](Rank& me) {
    for (uint64_t count : {1, 1000003}) {
      Trial trial(me.group, {.count = count});
      sennit_request* request = nullptr;
      must(trial.start(&request));
      if (me.rank == 0) must(sennit_wait(request));  // needs the others, who are not in the library
      me.meet();
      if (me.rank != 0) must(sennit_wait(request));
      trial.check();
    }
  });
}

TEST_P(Concurrency, TestNeverBlocksAndReportsTheEnd) {
  run_job(ranks(2), [](Rank& me) {
    Trial trial(me.group, {.count = 50021});
    sennit_request* request = nullptr;
    if (me.rank == 1) me.meet();
    must(trial.start(&request));
    if (me.rank == 0) {
      if (has_ended(request)) give_up("ended before the other rank had started");
      me.meet();
    }
    EXPECT_TRUE(eventually([&] { return has_ended(request); }));
    trial.check();
  });
}

TEST_P(Concurrency, ThreadsWaitOnOneGroup) {
  run_job(ranks(2), [](Rank& me) {
    std::deque<Trial> trials;
    std::vector<std::jthread> waiters;
    for (uint64_t i = 0; i < 16; ++i) {
      sennit_request* request = nullptr;
      must(trials.emplace_back(me.group, Case{.count = uint64_t{200003} >> i, .seed = i}).start(&request));
      waiters.emplace_back([request] { EXPECT_EQ(sennit_wait(request), SENNIT_OK) << sennit_last_error(); });
    }
    waiters.clear();
    for (const Trial& trial : trials) trial.check();
  });
}

// Served in order, both large operations would be over before the urgent one. A rank that loses its core may see
// that too, so there are several attempts.
void expect_overtaking(const Rank& me, sennit_group* urgent_group, size_t urgent_bytes) {
  std::vector<uint8_t> first(24 * kMiB), second(8 * kMiB), urgent(urgent_bytes);
  for (int attempt = 0; attempt < 10; ++attempt) {
    sennit_request* first_request = start_min(me.group, first, 0);
    sennit_request* second_request = start_min(me.group, second, 0);
    must(sennit_wait(start_min(urgent_group, urgent, 1)));
    bool overtaken = !has_ended(first_request);
    if (overtaken) must(sennit_wait(first_request));
    must(sennit_wait(second_request));
    if (on_every_rank(me, overtaken)) return;
  }
  ADD_FAILURE() << "an urgent all-reduce of " << urgent_bytes << " bytes never overtook";
}

TEST_P(Concurrency, UrgentOvertakesAnEarlierLargeOne) {
  run_job(ranks(3), [](Rank& me) {
    for (size_t bytes : {size_t{8}, 4 * kMiB}) expect_overtaking(me, me.group, bytes);
  });
}

TEST_P(Concurrency, UrgentOvertakesAcrossGroups) {
  run_job(ranks(2), [](Rank& me) {
    sennit_group* other = nullptr;
    must(sennit_group_split(me.group, 0, 0, &other));
    expect_overtaking(me, other, 4 * kMiB);
    sennit_group_destroy(other);
  });
}

// The urgent operations carry the vote on whether the low one has ended, so they go on until it has.
TEST_P(Concurrency, LowPriorityEndsUnderAStreamOfUrgentOnes) {
  run_job(ranks(2), [](Rank& me) {
    Trial low(me.group, {.count = kMiB / 2, .priority = -1});
    sennit_request* low_request = nullptr;
    bool low_ended = false;
    std::vector urgent(8, std::vector<uint8_t>(2 * kMiB));
    std::deque<sennit_request*> stream;
    for (auto& data : urgent) stream.push_back(start_min(me.group, data, 5));
    must(low.start(&low_request));
    for (size_t turn = 0;; ++turn) {
      std::vector<uint8_t>& data = urgent[turn % urgent.size()];
      must(sennit_wait(stream.front()));
      stream.pop_front();
      if (data[0] != 0) break;
      low_ended = low_ended || has_ended(low_request);
      data[0] = low_ended;
      stream.push_back(start_min(me.group, data, 5));
    }
    for (sennit_request* request : stream) must(sennit_wait(request));
    low.check();
  });
}

}  // namespace
}  // namespace sennit::test
