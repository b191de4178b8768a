// Mismatches, deaths and aborts on a CollNet comm. NCCL tells no other rank of an error, so the plugin must. No member
// closes its comm before all have their error, or the close would pass the news on.

#include <algorithm>

#include "tests/contract/rig/chain.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// More than can pass before the fault that a test brings about.
constexpr size_t kEndless = size_t{1} << 40;

struct Arguments {
  size_t bytes;
  Type type = kF32;
  Op op = kSum;
};

void expect_mismatch_fails_all(Communicator& communicator, Rank& rank, const Arguments& mine) {
  Member member(communicator, rank);
  RegisteredBuffer send(member, mine.bytes);
  RegisteredBuffer receive(member, mine.bytes);
  rank.barrier();  // as in NCCL, no call starts until every member has connected
  int result = result_of([&] {
    member.all_reduce(send.all(), receive.all(), mine.type, mine.op, send.region(), receive.region()).wait();
  });
  EXPECT_TRUE(result == kInvalidUsage || result == kRemoteError) << result;
  EXPECT_GT(std::ranges::count(rank.gather_numbers(result), kInvalidUsage), 0) << "no member calls it a mismatch";
}

// Sizes far apart also make the members choose different algorithms.
TEST_P(CollNet, Case38_MembersThatDisagreeAllGetAnError) {
  run(ranks(4), [](Rank& rank) {
    Communicator communicator(version());
    int round = 0;
    for (auto [bytes, far] : {std::pair<size_t, size_t>{64, 2 * kMiB}, {2 * kMiB, 64}}) {
      for (Arguments odd : {Arguments{bytes + 4}, {far}, {bytes, kI32}, {bytes, kF32, kMax}}) {
        SCOPED_TRACE("round " + std::to_string(round));
        expect_mismatch_fails_all(communicator, rank, rank.index() == round++ % 3 ? odd : Arguments{bytes});
      }
    }
  });
}

// In a ring, most members never exchange data with the one that dies.
TEST_P(CollNetProcesses, Case41_DeathOfAMemberFailsAllOthers) {
  for (const char* algorithm : {"SENNIT_ALGORITHM=auto", "SENNIT_ALGORITHM=ring"}) {
    run(ranks(6).with(algorithm), [](Rank& rank) {
      Communicator communicator(version());
      Member member(communicator, rank);
      Staging staging(member, 2);
      Chain(staging, kMiB).finish();
      rank.barrier();
      Chain chain(staging, kEndless);
      if (rank.index() == 2) {
        eventually("some calls", [&] { return chain.advance() && chain.posted() > 12; });
        rank.die();
      }
      EXPECT_EQ(result_of([&] { chain.finish(); }), kRemoteError);
      rank.barrier();
    });
  }
}

// NCCL frees the staging area after the first of its deregMr calls.
void free_staging_with_open_calls(Staging& staging, Chain& chain, bool in_transfer) {
  if (in_transfer) eventually("some calls", [&] { return chain.advance(); });
  chain.post();
  staging.registrations().back().deregister();
  staging.area().unmap();
}

void expect_teardown_is_safe(Communicator& communicator, Rank& rank, bool quits, bool in_transfer) {
  Member member(communicator, rank);
  Staging staging(member, 2);
  Chain chain(staging, kEndless);
  rank.barrier();
  int result = kSuccess;
  auto go_on = [&] {
    if (result == kSuccess) result = result_of([&] { chain.advance(); });
    return result != kSuccess;
  };

  // The others' data arrives before or after the memory has gone.
  if (quits) free_staging_with_open_calls(staging, chain, in_transfer);
  if (!quits && in_transfer) eventually("some calls", [&] { return go_on() || chain.posted() > Staging::kSlots; });
  rank.barrier();
  if (!quits) repeat_for(20ms, go_on);
  rank.barrier();
  if (quits) {
    staging.registrations().clear();
    member.close();
  } else {
    eventually("an error", go_on);
    EXPECT_EQ(result, kRemoteError);
  }
  rank.barrier();
}

TEST_P(CollNet, Case42_StagingIsFreedAfterTheFirstDeregistration) {
  run(ranks(4), [](Rank& rank) {
    Communicator communicator(version());
    Member bystander(communicator, rank);
    for (bool in_transfer : {false, true}) {
      expect_teardown_is_safe(communicator, rank, rank.index() == 1, in_transfer);
      bystander.expect_all_reduce(100000);
    }
  });
}

}  // namespace
}  // namespace contract
