// Lost peers and aborts. NCCL sets no timeout on a request and tells no peer when it gives up.

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// Too large to be copied aside, so a send of it stays open until the peer takes it.
const size_t kLarge = scaled(8, 2) * kMiB;

// Passes messages until a call fails, and returns its error.
int pass_until_failure(const Connection& connection, const RegisteredBuffer& buffer) {
  return result_of([&] {
    eventually("an error", [&] {
      Request request = connection.post_message(buffer.all(), buffer, 0);
      connection.finish_message(request, buffer.all(), 0);
      return false;
    });
  });
}

// A SIGPIPE would end the survivor's process, and so fail the test.
TEST_P(NetProcesses, Case23_KilledPeerGivesAnErrorAndNoSignal) {
  for (int victim : {0, 1}) {
    for (bool in_transfer : {false, true}) {
      run(ranks(2), [&](Rank& rank) {
        Communicator communicator(version());
        Connection connection(communicator, rank);
        connection.pass_message(1000);
        RegisteredBuffer buffer(connection, kLarge);
        std::optional<Request> request;
        if (rank.index() != victim) request = connection.post_message(buffer.all(), buffer, 0);
        rank.barrier();
        if (rank.index() == victim) {
          if (in_transfer) connection.post_message(buffer.all(), buffer, 0).test();
          rank.die();
        }
        int result = result_of([&] { connection.finish_message(*request, buffer.all(), 0); });
        if (in_transfer && result == kSuccess) result = pass_until_failure(connection, buffer);
        EXPECT_EQ(result, kRemoteError);
        EXPECT_EQ(pass_until_failure(connection, buffer), kRemoteError);
      });
    }
  }
}

// A host that loses power closes no socket. A stopped process looks the same.
TEST_P(NetProcesses, Case23_SilentPeerGivesAnErrorAtTheTimeout) {
  run(ranks(2).with(scaled("SENNIT_TIMEOUT=1.5", "SENNIT_TIMEOUT=8")), [](Rank& rank) {
    Communicator communicator(version());
    Connection connection(communicator, rank);
    connection.pass_message(1000);
    rank.barrier();
    if (rank.index() == 1) {
      RegisteredBuffer buffer(connection, 1000);
      rank.freeze(0);
      EXPECT_EQ(pass_until_failure(connection, buffer), kRemoteError);
      rank.thaw(0);
    }
    rank.barrier();
  });
}

// NCCL's order after an abort: deregister, free the memory, and only then close.
void tear_down_with_open_requests(Rank& rank, Connection& connection, bool in_transfer) {
  RegisteredBuffer buffer(connection, kLarge);
  if (connection.sends()) noise().fill(buffer.all(), 0);
  Request oldest = connection.post(buffer.all(), buffer);
  for (int more = 0; more < 7; ++more) connection.post(buffer.all(), buffer);
  rank.barrier();
  if (in_transfer) repeat_for(1ms, [&] { oldest.test(); });
  buffer.deregister();
  buffer.unmap();
  if (in_transfer) std::this_thread::sleep_for(20ms);
  connection.close();
  rank.barrier();
}

// The peer either makes no call until the other end has closed, or is in mid-transfer. Either way it learns of the
// end, and whatever it was given before is right.
void outlive_teardown(Rank& rank, Connection& connection, bool in_transfer) {
  RegisteredBuffer buffer(connection, kLarge);
  rank.barrier();
  if (!in_transfer) rank.barrier();
  EXPECT_EQ(pass_until_failure(connection, buffer), kRemoteError);
  if (in_transfer) rank.barrier();
}

TEST_P(Net, Case24_TeardownWithOpenRequestsNeitherFaultsNorWaits) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    Connection bystander(communicator, rank);
    for (int quitter : {0, 1}) {
      for (bool in_transfer : {false, true}) {
        SCOPED_TRACE("rank " + std::to_string(quitter) + " quits" + (in_transfer ? " in mid-transfer" : ""));
        Connection connection(communicator, rank);
        connection.pass_message(1000);
        (rank.index() == quitter ? tear_down_with_open_requests : outlive_teardown)(rank, connection, in_transfer);
        bystander.pass_message(kMiB);
      }
    }
  });
}

TEST_P(NetProcesses, Case24_TeardownDoesNotWaitForAStoppedPeer) {
  for (int quitter : {0, 1}) {
    run(ranks(2), [&](Rank& rank) {
      std::optional<Communicator> communicator(version());
      {
        Connection connection(*communicator, rank);
        connection.pass_message(1000);
        RegisteredBuffer buffer(connection, 8 * kLarge);
        if (rank.index() != quitter) connection.post(buffer.all(), buffer);
        rank.barrier();
        if (rank.index() == quitter) {
          rank.freeze(1 - quitter);
          Request request = connection.post(buffer.all(), buffer);
          repeat_for(20ms, [&] { request.test(); });
        } else {
          rank.barrier();
        }
      }
      if (rank.index() != quitter) return;
      communicator.reset();
      rank.thaw(1 - quitter);
      rank.barrier();
    });
  }
}

}  // namespace
}  // namespace contract
