// Lengths and values that a narrow type would spoil without a word.

#include <algorithm>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/member.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// `test` reports a size as an int. Cut to 32 bits, the second length would be a valid one.
TEST_P(NetProcesses, LengthsPastAnIntAreRefusedAndHarmNothing) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    Connection connection(communicator, rank);
    Member member(communicator, rank);
    RegisteredBuffer message(connection, kKiB);
    RegisteredBuffer sum(member, kKiB);
    for (size_t bytes : {size_t{1} << 31, (size_t{1} << 32) + 8}) {
      if (version() < 9 && bytes > UINT32_MAX) continue;  // these tables take an int
      void* request = nullptr;
      if (connection.sends()) {
        EXPECT_EQ(communicator.net().isend(connection.pointer, message.data(), bytes, 0, message.region(), &request),
                  kInvalidArgument);
      }
      EXPECT_EQ(communicator.coll().iallreduce(member.pointer, sum.data(), sum.data(), bytes / 4, kF32, kSum,
                                               sum.region(), sum.region(), &request),
                kInvalidArgument);
    }
    connection.pass_message(1000);
    member.expect_all_reduce(1000);
    rank.barrier();
  });
}

// Rounded at each hop, 256 and seven ones would stay 256.
TEST_P(CollNet, Bfloat16IsAddedInFloat32) {
  run(ranks(8), [](Rank& rank) {
    constexpr uint16_t k1 = 0x3f80;
    constexpr uint16_t k256 = 0x4380;
    constexpr uint16_t k264 = 0x4384;
    Communicator communicator(version());
    Member member(communicator, rank);
    for (size_t count : {size_t{1}, size_t{1009}, size_t{100003}}) {
      RegisteredBuffer buffer(member, count * sizeof(uint16_t));
      std::span values(reinterpret_cast<uint16_t*>(buffer.data()), count);
      std::ranges::fill(values, rank.index() == 0 ? k256 : k1);
      member.all_reduce(buffer.all(), buffer.all(), kBf16, kSum, buffer.region(), buffer.region()).wait();
      EXPECT_EQ(std::ranges::count(values, k264), std::ssize(values));
    }
    rank.barrier();
  });
}

}  // namespace
}  // namespace contract
