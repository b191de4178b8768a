// Forming CollNet comms. NCCL shares the verdict of `connect` only within a node, so it must be the same on all.

#include "tests/contract/rig/chain.h"
#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// Member's constructor unmaps the handles and closes the listener as soon as connect has returned.
TEST_P(CollNet, Case26_ConnectsAnyNumberOfMembersArrivingApart) {
  run(ranks(8), [](Rank& rank) {
    constexpr std::array<int, 5> kSizes = {1, 2, 3, 5, 8};
    constexpr std::array<int, 8> kArrivals = {0, 1, 2, 3, 2, 0, 4, 1};
    Communicator communicator(version());
    std::vector<std::pair<Listener, std::vector<Handle>>> groups;
    for (int size : kSizes) {
      Listener listener = rank.index() < size ? communicator.listen(communicator.coll()) : Listener();
      std::vector<Handle> handles = rank.gather(listener.handle);
      handles.resize(size);
      if (rank.index() < size) groups.emplace_back(listener, handles);
    }
    std::this_thread::sleep_for(kArrivals.at(rank.index()) * (heavy() ? 1000ms : 20ms));
    for (const auto& [listener, handles] : groups) {
      Member(communicator, listener, handles, rank.index()).expect_all_reduce(10000);
    }
  });
}

// Member's constructor checks that a failure leaves the comm null.
void expect_connect_fails(Communicator& communicator, const Listener& listener, const std::vector<Handle>& handles,
                          const Rank& rank) {
  EXPECT_NE(result_of([&] { Member(communicator, listener, handles, rank.index()); }), kSuccess);
}

TEST_P(CollNetProcesses, Case27_MissingMemberFailsEveryMemberAndItselfWhenItComes) {
  run(ranks(4).with(scaled("SENNIT_TIMEOUT=0.5", "SENNIT_TIMEOUT=4")), [](Rank& rank) {
    Communicator communicator(version());
    int missing = GetParam().layout == Layout::kTcp ? 0 : 3;
    Listener listener = communicator.listen(communicator.coll());
    std::vector<Handle> handles = rank.gather(listener.handle);
    if (rank.index() == missing) rank.barrier();
    expect_connect_fails(communicator, listener, handles, rank);
    if (rank.index() != missing) rank.barrier();
  });
}

// A failed listen would skip an exchange that the other ranks wait in, so it must succeed and spoil the handle.
TEST_P(CollNet, Case27_MemberThatCannotListenFailsEveryMember) {
  run(ranks(4), [](Rank& rank) {
    Communicator communicator(version());
    Listener listener = communicator.listen(communicator.coll(), rank.index() == 2 ? communicator.devices() : 0);
    expect_connect_fails(communicator, listener, rank.gather(listener.handle), rank);
    Member(communicator, rank).expect_all_reduce(100);
  });
}

TEST_P(CollNetProcesses, Case27_DeadMemberFailsEveryMember) {
  run(ranks(4).with(scaled("SENNIT_TIMEOUT=1", "SENNIT_TIMEOUT=4")), [](Rank& rank) {
    Communicator communicator(version());
    Listener listener = communicator.listen(communicator.coll());
    std::vector<Handle> handles = rank.gather(listener.handle);
    if (rank.index() == 2) rank.die();
    expect_connect_fails(communicator, listener, handles, rank);
    rank.barrier();
  });
}

// Three nodes with two heads each. Each head position forms a comm of its own, with one member per node. The first
// node has both ranks in one process, and the others a process per rank.
TEST_P(Heads, Case40_SeveralHeadsOnAHostServeTheirOwnComms) {
  Job job{.places = {{0, 0}, {0, 0}, {1, 1}, {2, 1}, {3, 2}, {4, 2}}};
  run(job.with("SENNIT_NCCL_DEVICES=2"), [](Rank& rank) {
    Communicator communicator(version());
    int head = rank.index() % 2;
    Listener listener = communicator.listen(communicator.coll(), head);
    std::vector<Handle> all = rank.gather(listener.handle);
    Member member(communicator, listener, {all[head], all[2 + head], all[4 + head]}, rank.index() / 2);
    Staging staging(member, 2);
    Chain(staging, scaled(3, 1) * kMiB, head == 0 ? kF32 : kI32).finish();
  });
}

// Passes messages with one open at a time, never waiting.
class Trickle {
 public:
  explicit Trickle(const Connection& connection) : connection_(connection), buffer_(connection, 200 * kKiB) {}

  bool advance() {
    const size_t messages = scaled(20, 5);
    if (request_ && request_->test()) {
      connection_.finish_message(*request_, buffer_.all(), passed_++);
      request_.reset();
    }
    if (!request_ && passed_ < messages) request_ = connection_.post_message(buffer_.all(), buffer_, passed_);
    return passed_ == messages;
  }

 private:
  const Connection& connection_;
  RegisteredBuffer buffer_;
  std::optional<Request> request_;
  size_t passed_ = 0;
};

TEST_P(CollNet, Case40_TwoCommsAndNetTrafficShareOneProgressThread) {
  run(ranks(4), [](Rank& rank) {
    Communicator communicator(version());
    Member first(communicator, rank);
    Member second(communicator, rank);
    Staging first_staging(first, 2);
    Staging second_staging(second, 1);
    Chain floats(first_staging, scaled(4, 1) * kMiB);
    Chain integers(second_staging, scaled(3, 1) * kMiB, kI64, kMax);
    floats.post();

    // NCCL makes connections on first use, in the middle of other traffic. These form a ring.
    Listener listener = communicator.listen(communicator.net());
    Attempt connecting(communicator, rank.gather(listener.handle).at((rank.index() + 1) % rank.size()));
    Attempt accepting(communicator, listener);
    eventually("the ring", [&] {
      floats.advance();
      bool connected = connecting.poll();
      return accepting.poll() && connected;
    });
    Connection next(connecting);
    Connection previous(accepting);
    Trickle out(next);
    Trickle in(previous);
    eventually("all traffic", [&] {
      floats.advance();
      integers.advance();
      bool sent = out.advance();
      return in.advance() && sent && floats.done() && integers.done();
    });
  });
}

// The communicators have different traffic classes, and each has its own progress thread. A rank starts its second
// collective only when its first is in flight, and half of the ranks take them in the other order.
TEST_P(CollNet, Case40_CommunicatorsStartInOppositeOrders) {
  run(ranks(4), [](Rank& rank) {
    Communicator plain(version(), 1, 0);
    Communicator urgent(version(), 2, 5);
    std::array<Member, 2> members = {Member(plain, rank), Member(urgent, rank)};
    Staging early_staging(members.at(rank.index() % 2), 2);
    Staging late_staging(members.at(1 - rank.index() % 2), 2);
    Chain early(early_staging, scaled(6, 2) * kMiB);
    Chain late(late_staging, scaled(6, 2) * kMiB);
    early.post();
    std::jthread progress([&] { EXPECT_EQ(result_of([&] { early.finish(); }), kSuccess); });
    rank.barrier();
    late.finish();
  });
}

}  // namespace
}  // namespace contract
