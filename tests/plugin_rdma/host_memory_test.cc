// Host memory over verbs: the marks on the queue pairs, and what is pinned.

#include <algorithm>
#include <set>

#include "tests/contract/rig/chain.h"
#include "tests/plugin_rdma/fake_host.h"

namespace contract {
namespace {

using Marks = std::set<std::pair<int, int>>;  // service level and traffic class

class OverVerbs : public OnFakeHost {
 protected:
  void run_with(std::vector<std::string> settings, const std::function<void()>& body) {
    settings.emplace_back("SENNIT_TRANSPORT=verbs");
    run_on({Gpu::kNone, settings}, body);
  }
};

// Of the queue pairs that are connected now.
Marks marks() {
  Marks all;
  for (const fake_verbs::QueuePairView& pair : fake_verbs::queue_pairs()) {
    const ibv_ah_attr& path = pair.attributes.ah_attr;
    if (pair.alive && !pair.peer_port.empty()) all.emplace(path.sl, path.grh.traffic_class);
  }
  return all;
}

// v10 tells only the sender its class.
TEST_F(OverVerbs, EachCommunicatorsClassReachesBothEndsOfItsQueuePairs) {
  for (int version : {10, kNewestNet}) {
    run_with({"SENNIT_NCCL_DEVICES=2"}, [&] {
      Communicator first(version, 1, 3);
      Communicator second(version, 2, 101);
      Communicator background(version, 3, -2);
      Pair one(first, 0, 1);
      one.pass_host_message(kMiB);
      EXPECT_EQ(marks(), (Marks{{3, 3}}));
      Pair two(second, 0, 1);
      two.pass_host_message(kMiB);
      EXPECT_EQ(marks(), (Marks{{3, 3}, {5, 101}}));
      Pair three(background, 0, 1);
      three.pass_host_message(kMiB);
      EXPECT_EQ(marks(), (Marks{{0, 0}, {3, 3}, {5, 101}}));
    });
  }
}

TEST_F(OverVerbs, NcclsVariablesGoBeforeTheClass) {
  for (auto [setting, expected] : {std::pair("NCCL_IB_TC=106", Marks{{3, 106}}), {"NCCL_IB_SL=1", Marks{{1, 3}}}}) {
    run_with({setting}, [marks_due = expected] {
      Communicator communicator(kNewestNet, 1, 3);
      Pair pair(communicator, 0, 0);
      pair.pass_host_message(1000);
      EXPECT_EQ(marks(), marks_due);
    });
  }
}

// Two members on devices of their own, and so on two engines.
void with_two_members(int traffic_class, const std::function<void(Member&)>& body) {
  std::array<Communicator, 2> communicators = {Communicator(kNewestNet, 7, traffic_class),
                                               Communicator(kNewestNet, 7, traffic_class)};
  std::array<Listener, 2> listeners;
  for (int index : {0, 1}) listeners.at(index) = communicators.at(index).listen(communicators.at(index).coll(), index);
  std::array<std::jthread, 2> threads;
  for (int index : {0, 1}) {
    threads.at(index) = std::jthread([&, index] {
      Member member(communicators.at(index), listeners.at(index), {listeners[0].handle, listeners[1].handle}, index);
      body(member);
    });
  }
}

TEST_F(OverVerbs, CollNetFindsItsClassByTheCommunicator) {
  run_with({"SENNIT_NCCL_DEVICES=2"}, [] {
    with_two_members(4, [](Member& member) {
      member.expect_all_reduce(100000);
      EXPECT_EQ(marks(), (Marks{{4, 4}}));
      member.expect_all_reduce(1);  // keeps the other member until both have looked
    });
  });
}

size_t regions_of(Bytes bytes) {
  auto begin = reinterpret_cast<uint64_t>(bytes.data());
  return std::ranges::count_if(fake_verbs::regions(), [&](const fake_verbs::RegionView& region) {
    return region.address < begin + bytes.size() && begin < region.address + region.bytes;
  });
}

// Each registration with a port counts against the limit on locked memory.
TEST_F(OverVerbs, TheStagingAreaIsPinnedOnceHoweverOftenItIsRegistered) {
  run_with({"SENNIT_NCCL_DEVICES=2"}, [] {
    with_two_members(-1, [](Member& member) {
      Staging staging(member, 2);
      Chain(staging, 8 * kMiB).finish();
      EXPECT_EQ(regions_of(staging.area().all()), 1U);
      staging.registrations().clear();
      eventually("the area to be unpinned", [&] { return regions_of(staging.area().all()) == 0; });
    });
  });
}

// NCCL registers its shared buffers again for every peer.
TEST_F(OverVerbs, MemoryThatSeveralConnectionsRegisterIsPinnedOnce) {
  run_with({"NCCL_IB_HCA=fake0"}, [] {
    Communicator communicator(kNewestNet);
    Buffer shared(kMiB);
    std::list<Pair> pairs;
    std::list<Registration> registrations;
    for (int peer = 0; peer < 3; ++peer)
      registrations.emplace_back(pairs.emplace_back(communicator, 0, 0).out(), shared.all());
    registrations.pop_front();

    RegisteredBuffer sink(pairs.back().in(), kMiB);
    Request sent = pairs.back().out().post_message(shared.all(), registrations.back(), 0);
    Request received = pairs.back().in().post(sink.all(), sink);
    pairs.back().in().finish_message(received, sink.all(), 0);
    sent.wait();
    EXPECT_EQ(regions_of(shared.all()), 1U);
    registrations.clear();
    eventually("the buffer to be unpinned", [&] { return regions_of(shared.all()) == 0; });
  });
}

}  // namespace
}  // namespace contract
