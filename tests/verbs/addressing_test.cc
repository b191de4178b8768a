// What reaches the queue pairs, from the ports' tables and NCCL's variables.
#include "tests/support/fails_with.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Two devices, as `change` leaves their ports.
void install(std::vector<fake::Device> devices, const std::function<void(fake::Port&, fake::Port&)>& change) {
  change(devices[0].ports[0], devices[1].ports[0]);
  fake::reset(devices);
}

struct Attributes {
  ibv_qp_attr first{};
  ibv_qp_attr second{};
};

// Of the newest queue pairs on fake0 and fake1, once they have carried messages.
Attributes connect(const Variables& first = {}, const Variables& second = {}) {
  Pair pair = pair_with(first, second);
  EXPECT_TRUE(comes_to_use_rdma(pair));
  Attributes found;
  for (const auto& view : working_pairs()) (view.port == "fake0:1" ? found.first : found.second) = view.attributes;
  return found;
}

TEST(Addressing, RoceUsesVersionTwoOverIpv4AndSaysSo) {
  Log log;
  auto [a, b] = connect();
  for (const ibv_qp_attr& end : {a, b}) {
    EXPECT_EQ(end.ah_attr.grh.sgid_index, 3);
    EXPECT_EQ(end.ah_attr.grh.hop_limit, 255);
    EXPECT_EQ(end.ah_attr.grh.traffic_class, 0);
    EXPECT_EQ(end.ah_attr.sl, 0);
    EXPECT_EQ(end.path_mtu, IBV_MTU_4096);
    EXPECT_EQ(end.timeout, 20);
    EXPECT_EQ(end.retry_cnt, 7);
  }
  EXPECT_THAT(log.all(), HasSubstr("is up: fake0:1 GID 3 (192.0.2.1) to 192.0.2.2, MTU 4096"));
  EXPECT_EQ(log.warnings(), "");
}

TEST(Addressing, InfinibandGoesByLidWithinASubnet) {
  fake::reset(fake::infiniband_devices(2));
  auto [a, b] = connect();
  EXPECT_EQ(a.ah_attr.dlid, 2);
  EXPECT_EQ(b.ah_attr.dlid, 1);
  EXPECT_EQ(a.ah_attr.is_global + b.ah_attr.is_global, 0);
}

TEST(Addressing, BothEndsSendAGlobalHeaderIfOneNeedsIt) {
  install(fake::infiniband_devices(2), [](fake::Port& a, fake::Port&) { a.needs_global_header = true; });
  auto [a, b] = connect();
  EXPECT_EQ(a.ah_attr.is_global + b.ah_attr.is_global, 2);
}

TEST(Addressing, AnotherSubnetIsReachedByItsFloatingLid) {
  install(fake::infiniband_devices(2), [](fake::Port& a, fake::Port& b) {
    a.gids = {{"fec0:0:0:1::1", IBV_GID_TYPE_IB}, {"fec0:0:a001:1::1", IBV_GID_TYPE_IB}};
    b.gids = {{"fec0:0:0:2::2", IBV_GID_TYPE_IB}, {"fec0:0:b002:2::2", IBV_GID_TYPE_IB}};
    b.lid = a.lid;
  });
  auto [a, b] = connect();
  EXPECT_EQ(a.ah_attr.dlid, 0xb002);
  EXPECT_EQ(b.ah_attr.dlid, 0xa001);
  EXPECT_EQ(a.ah_attr.grh.sgid_index, 1);
}

TEST(Addressing, ThePartitionIsOneInWhichTheTwoMayTalk) {
  install(fake::infiniband_devices(2), [](fake::Port& a, fake::Port& b) {
    a.partitions = {0x7fff, 0x8001, 0, 0x0002};
    b.partitions = {0x7fff, 0x8002};
  });
  auto [a, b] = connect();
  EXPECT_EQ(a.pkey_index, 3);
  EXPECT_EQ(b.pkey_index, 1);
}

TEST(Addressing, ThePartitionCanBeChosen) {
  install(fake::infiniband_devices(2), [](fake::Port& a, fake::Port& b) {
    a.partitions = b.partitions = {0xffff, 0x8005};
  });
  auto [a, b] = connect({{"NCCL_IB_PKEY", "1"}}, {});
  EXPECT_EQ(a.pkey_index, 1);
  EXPECT_EQ(b.pkey_index, 1);
}

TEST(Addressing, PortsWithNothingInCommonAreAnErrorAtBothEndsOrMeanTcp) {
  const std::vector<std::function<void(fake::Port&, fake::Port&)>> flaws = {
      [](fake::Port& a, fake::Port& b) { a.partitions = b.partitions = {0x7fff}; },
      [](fake::Port& a, fake::Port&) { a = fake::roce_devices(1)[0].ports[0]; },
  };
  for (const auto& flaw : flaws) {
    install(fake::infiniband_devices(2), flaw);
    Pair pair = pair_with();
    auto& send = pair.a->send(1, kMiB);
    auto& receive = pair.b->receive(1, kMiB);
    auto explained = AllOf(HasSubstr("SENNIT_TRANSPORT=verbs"), HasSubstr("link layer"), HasSubstr("NCCL_IB_PKEY"));
    EXPECT_THAT(pair.a->failure_of(send).error.what(), explained);
    EXPECT_THAT(pair.b->failure_of(receive).error.what(), explained);
    EXPECT_TRUE(stays_on_tcp(pair_with({{"SENNIT_TRANSPORT", "auto"}})));
  }
}

TEST(Addressing, BothEndsTakeTheSmallerMtu) {
  Log log;
  install(fake::roce_devices(2), [](fake::Port&, fake::Port& b) { b.mtu = IBV_MTU_1024; });
  auto [a, b] = connect();
  EXPECT_EQ(a.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(b.path_mtu, IBV_MTU_1024);
  EXPECT_THAT(log.all(), HasSubstr("MTU 1024 (the smaller of 4096 here and 1024 there)"));
}

TEST(Addressing, EachHostFindsItsOwnGidAndTheVariablesSteerIt) {
  struct Case {
    Variables variables;
    int first;
    int second;
  };
  const std::vector<Case> cases = {
      {{}, 2, 5},
      {{{"NCCL_IB_ADDR_FAMILY", "AF_INET6"}}, 3, 2},
      {{{"NCCL_IB_ROCE_VERSION_NUM", "1"}}, 1, 4},
      {{{"NCCL_IB_ADDR_RANGE", "198.51.100.0/24"}}, 4, 6},
      {{{"NCCL_IB_GID_INDEX", "0"}}, 0, 0},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(testing::PrintToString(one.variables));
    install(fake::roce_devices(2), [](fake::Port& a, fake::Port& b) {
      constexpr ibv_gid_type kOld = IBV_GID_TYPE_ROCE_V1;
      // Only the addresses that this machine has are known to share a network.
      a.gids = {{"fe80::1"}, {"127.0.0.1", kOld}, {"127.0.0.1"}, {"2001:db8::1"}, {"198.51.100.1"}};
      b.gids = {{"fe80::2"}, {}, {"2001:db8::2"}, {}, {"127.0.0.2", kOld}, {"127.0.0.2"}, {"198.51.100.2"}};
    });
    auto [a, b] = connect(one.variables, one.variables);
    EXPECT_EQ(a.ah_attr.grh.sgid_index, one.first);
    EXPECT_EQ(b.ah_attr.grh.sgid_index, one.second);
  }
}

TEST(Addressing, AHostWithOnlyIpv6IsMetThere) {
  install(fake::roce_devices(2), [](fake::Port& a, fake::Port& b) {
    a.gids = {{"192.0.2.1"}, {"2001:db8::1"}};
    b.gids = {{"2001:db8::2"}};
  });
  EXPECT_EQ(connect().first.ah_attr.grh.sgid_index, 1);
}

TEST(Addressing, OnlyTheSelectedPortsAreUsed) {
  std::vector<fake::Device> devices = fake::roce_devices(4);
  devices[1].ports.push_back(devices[3].ports[0]);
  devices.pop_back();
  fake::reset(devices);
  Pair pair(endpoint_on("^fake1,fake2"), endpoint_on("=fake1:2"));
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_THAT(working_paths(), ElementsAre("fake0:1>fake1:2", "fake1:2>fake0:1"));
  EXPECT_TRUE(
      sennit::test::fails_with([] { endpoint_on("mlx5"); }, Fault::kInvalidArgument, {"NCCL_IB_HCA='mlx5'", "fake0"}));
}

TEST(Addressing, PortsArePairedWithTheirOwnKind) {
  std::vector<fake::Device> devices = fake::roce_devices(4);
  for (int index : {0, 3}) devices[index] = fake::infiniband_devices(4)[index];
  fake::reset(devices);
  Pair pair(endpoint_on("fake0,fake1"), endpoint_on("fake2,fake3"));
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_TRUE(comes_true([] { return working_paths().size() == 4; }));
  EXPECT_THAT(working_paths(), ElementsAre("fake0:1>fake3:1", "fake1:1>fake2:1", "fake2:1>fake1:1", "fake3:1>fake0:1"));
}

TEST(Addressing, ServiceAndRetriesReachTheQueuePairAndAnEndWithoutAServiceTakesItsPeers) {
  auto [a, b] =
      connect({{"NCCL_IB_SL", "5"}, {"NCCL_IB_TC", "106"}, {"NCCL_IB_TIMEOUT", "22"}, {"NCCL_IB_RETRY_CNT", "3"}}, {});
  for (const ibv_qp_attr& end : {a, b}) {
    EXPECT_EQ(end.ah_attr.sl, 5);
    EXPECT_EQ(end.ah_attr.grh.traffic_class, 106);
  }
  EXPECT_EQ(a.timeout, 22);
  EXPECT_EQ(a.retry_cnt, 3);
  EXPECT_EQ(b.timeout, 20);

  auto [mine, theirs] = connect({{"NCCL_IB_TC", "106"}}, {{"NCCL_IB_TC", "0"}});
  EXPECT_EQ(mine.ah_attr.grh.traffic_class, 106);
  EXPECT_EQ(theirs.ah_attr.grh.traffic_class, 0);
}

TEST(Addressing, TheServiceLevelReachesInfiniband) {
  fake::reset(fake::infiniband_devices(2));
  auto [a, b] = connect({}, {{"NCCL_IB_SL", "3"}});
  EXPECT_EQ(a.ah_attr.sl, 3);
  EXPECT_EQ(b.ah_attr.sl, 3);
}

}  // namespace
}  // namespace sennit::net::test
