// Making net connections. One service thread polls them all, so no call may block.

#include <list>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// Communicator::listen gives the plugin 128 bytes between guards, and only a copy of them travels.
TEST_P(NetProcesses, Case09_HandleFitsAndWorksInAnotherProcess) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    for (int sender : {0, 1}) Connection(communicator, rank, sender).pass_message(1000);
  });
}

// The peer stays stopped until the calls are back, so one that blocked would miss its deadline.
TEST_P(NetProcesses, Case10_ConnectAndAcceptReturnNullWithoutAPeer) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    Listener listener = communicator.listen(communicator.net());
    Handle handle = rank.gather(listener.handle).at(1);
    std::optional<Attempt> attempt;
    auto expect_not_yet = [&] { repeat_for(50ms, [&] { EXPECT_FALSE(attempt->poll()); }); };
    if (rank.index() == 1) {
      attempt.emplace(communicator, listener);
      expect_not_yet();
    }
    rank.barrier();
    if (rank.index() == 0) {
      attempt.emplace(communicator, handle);
      rank.freeze(1);
      expect_not_yet();
      rank.thaw(1);
    }
    Connection(*attempt).pass_message(1000);
  });
}

// A quarter of them lead back to the same rank, and many join different devices.
TEST_P(Net, Case11_OneThreadPolls64ConnectsAndAccepts) {
  run(ranks(2).with("SENNIT_NCCL_DEVICES=3"), [](Rank& rank) {
    constexpr int kConnections = 64;
    Communicator communicator(version());
    std::list<Attempt> attempts;
    for (int i = 0; i < kConnections; ++i) {
      Listener listener = communicator.listen(communicator.net(), i % communicator.devices());
      int target = i % 4 == 0 ? rank.index() : 1 - rank.index();
      attempts.emplace_back(communicator, rank.gather(listener.handle).at(target), i / 2 % communicator.devices());
      attempts.emplace_back(communicator, listener);
    }
    eventually("all connections", [&] {
      bool all = true;
      int position = 0;
      for (Attempt& attempt : attempts) all = attempt.poll(position++ % 3 == 0) && all;
      return all;
    });

    // Each connection carries a message of its own, so crossed ones would show.
    std::list<Connection> ends;
    std::list<RegisteredBuffer> buffers;
    std::vector<Request> requests;
    for (Attempt& attempt : attempts) {
      Connection& end = ends.emplace_back(attempt);
      RegisteredBuffer& buffer = buffers.emplace_back(end, 1000);
      requests.push_back(end.post_message(buffer.all(), buffer, requests.size() / 2));
    }
    auto buffer = buffers.begin();
    size_t position = 0;
    for (Connection& end : ends) {
      end.finish_message(requests[position], buffer++->all(), position / 2);
      ++position;
    }
  });
}

// Every accept in these tests is followed at once by closeListen. Here other listeners then come and go, as they do
// when NCCL shares one connection between channels.
TEST_P(Net, Case12_ConnectionsOutliveListeners) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    Connection connection(communicator, rank);
    for (size_t round = 0; round < 4; ++round) {
      Listener unused = communicator.listen(communicator.net());
      if (round % 2 == 1) {
        EXPECT_FALSE(Attempt(communicator, unused).poll());
      }
      communicator.serve("closeListen", [&] { return communicator.net().close_listen(unused.comm); });
      connection.pass_message(100 * kKiB, round);
    }
  });
}

}  // namespace
}  // namespace contract
