// The other tests are only as hard as the fake is strict.
#include <gmock/gmock.h>
#include <poll.h>

#include "net/ibverbs.h"
#include "tests/fake_verbs/control.h"

namespace sennit::net::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr int kDepth = 4;

struct End {
  const Ibverbs& verbs = Ibverbs::get();
  std::array<char, 128> memory{};
  VerbsOwner<ibv_context> context;
  VerbsOwner<ibv_pd> domain;
  VerbsOwner<ibv_mr> region;
  VerbsOwner<ibv_comp_channel> channel;
  VerbsOwner<ibv_cq> queue;
  VerbsOwner<ibv_qp> pair;

  explicit End(int device) {
    ibv_device** list = verbs.get_device_list(nullptr);
    context.reset(verbs.open_device(list[device]));
    verbs.free_device_list(list);
    domain.reset(verbs.alloc_pd(context.get()));
    region.reset((verbs.reg_mr)(domain.get(), memory.data(), 64, kAccess));
    channel.reset(verbs.create_comp_channel(context.get()));
    queue.reset(verbs.create_cq(context.get(), kDepth, nullptr, channel.get(), 0));
    ibv_qp_init_attr wish{};
    wish.send_cq = wish.recv_cq = queue.get();
    wish.cap = {kDepth, kDepth, 1, 0, 16};
    wish.qp_type = IBV_QPT_RC;
    pair.reset(verbs.create_qp(domain.get(), &wish));
  }

  void connect(const End& peer, uint16_t lid, ibv_mtu mtu = IBV_MTU_1024) const {
    ibv_qp_attr given{};
    given.port_num = given.ah_attr.port_num = given.max_rd_atomic = given.max_dest_rd_atomic = 1;
    given.timeout = 14;
    given.rnr_retry = 7;
    given.qp_access_flags = kAccess;
    given.path_mtu = mtu;
    given.dest_qp_num = peer.pair->qp_num;
    given.ah_attr.dlid = lid;
    auto enter = [&](ibv_qp_state state, int mask) {
      given.qp_state = state;
      ASSERT_EQ(verbs.modify_qp(pair.get(), &given, IBV_QP_STATE | mask), 0);
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                           IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  int post(const ibv_mr& to, uint32_t bytes, unsigned flags = IBV_SEND_SIGNALED,
           ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    ibv_sge piece{reinterpret_cast<uint64_t>(memory.data()), bytes, region->lkey};
    ibv_send_wr request{};
    request.sg_list = &piece;
    request.num_sge = bytes > 0 ? 1 : 0;
    request.opcode = opcode;
    request.send_flags = flags;
    request.wr.rdma = {reinterpret_cast<uint64_t>(to.addr), to.rkey};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(pair.get(), &request, &bad);
  }

  void post_receive() const {
    ibv_recv_wr request{};
    ibv_recv_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_recv(pair.get(), &request, &bad), 0);
  }

  std::vector<ibv_wc_status> completions() const {
    std::vector<ibv_wc_status> all;
    for (ibv_wc entry{}; ibv_poll_cq(queue.get(), 1, &entry) == 1;) all.push_back(entry.status);
    return all;
  }

  bool has_event(int milliseconds = 0) const {
    pollfd readable{channel->fd, POLLIN, 0};
    return poll(&readable, 1, milliseconds) == 1;
  }
};

class Fake : public testing::Test {
 protected:
  Fake() {
    fake_verbs::on_misuse([this](const std::string& what) { misuses.push_back(what); });
    a.connect(b, 2);
    b.connect(a, 1);
    a.memory.fill('a');
  }

  std::vector<std::string> misuses;
  bool installed = (fake_verbs::reset(fake_verbs::infiniband_devices(2)), true);
  End a{0};
  End b{1};
};

TEST_F(Fake, UnsignalledRequestsHoldTheirSlotsUntilALaterCompletionIsPolled) {
  for (int i = 1; i <= kDepth; ++i) EXPECT_EQ(a.post(*b.region, 8, i == kDepth ? IBV_SEND_SIGNALED : 0), 0);
  EXPECT_STREQ(b.memory.data(), "aaaaaaaa");
  EXPECT_EQ(a.post(*b.region, 8), ENOMEM);
  EXPECT_THAT(a.completions(), ElementsAre(IBV_WC_SUCCESS));
  EXPECT_EQ(a.post(*b.region, 8), 0);
  EXPECT_THAT(misuses, ElementsAre(HasSubstr("send queue overflowed")));
}

TEST_F(Fake, AWriteOutOfBoundsStopsBothEndsAndFlushesTheRest) {
  b.post_receive();
  ibv_mr beyond = *b.region;
  beyond.addr = &b.memory[60];
  a.post(beyond, 8);
  a.post(*b.region, 8, 0);
  EXPECT_THAT(a.completions(), ElementsAre(IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR));
  EXPECT_THAT(b.completions(), ElementsAre(IBV_WC_WR_FLUSH_ERR));
  EXPECT_THAT(b.memory, testing::Each(0));
}

TEST_F(Fake, ALocalKeyCoversOnlyItsRegion) {
  a.post(*b.region, 65);
  EXPECT_THAT(a.completions(), ElementsAre(IBV_WC_LOC_PROT_ERR));
}

TEST_F(Fake, AWriteWithImmediateWaitsForAReceiveAndAnArmingGivesOneEvent) {
  ibv_req_notify_cq(b.queue.get(), 0);
  for (int i = 0; i < 2; ++i) a.post(*b.region, 0, 0, IBV_WR_RDMA_WRITE_WITH_IMM);
  EXPECT_FALSE(b.has_event());
  for (int i = 0; i < 2; ++i) b.post_receive();
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  ASSERT_EQ(b.verbs.get_cq_event(b.channel.get(), &queue, &context), 0);
  b.verbs.ack_cq_events(queue, 1);
  EXPECT_FALSE(b.has_event());
  EXPECT_THAT(b.completions(), ElementsAre(IBV_WC_SUCCESS, IBV_WC_SUCCESS));
}

TEST_F(Fake, AWriteThatIsNeverAcknowledgedLandsAndFails) {
  fake_verbs::set_reach("fake1:1", "fake0:1", false);
  ibv_req_notify_cq(a.queue.get(), 0);
  a.post(*b.region, 1);
  EXPECT_TRUE(a.has_event(60'000));
  EXPECT_THAT(a.completions(), ElementsAre(IBV_WC_RETRY_EXC_ERR));
  EXPECT_STREQ(b.memory.data(), "a");
}

TEST_F(Fake, PacketsAreDroppedUnlessAddressPartitionAndMtuFit) {
  using fake_verbs::Port;
  const std::vector<std::function<void(Port&)>> flaws = {
      [](Port& port) { port.lid = 9; },
      [](Port& port) { port.partitions = {0x8001}; },
      [](Port& port) { port.mtu = IBV_MTU_512; },
      [](Port& port) { port.needs_global_header = true; },
      [](Port& port) { port.gids[0].address = "fe80:0:0:7::2"; },
  };
  for (const auto& flaw : flaws) {
    End from(0);
    End to(1);
    from.connect(to, 2);
    to.connect(from, 1);
    fake_verbs::change_port("fake1:1", flaw);
    from.post(*to.region, 1);
    EXPECT_EQ(fake_verbs::bytes_from("fake0:1"), 0U);
    from.pair.reset();
    fake_verbs::change_port("fake1:1", [](Port& port) { port = fake_verbs::infiniband_devices(2)[1].ports[0]; });
  }
  a.post(*b.region, 1);
  EXPECT_EQ(fake_verbs::bytes_from("fake0:1"), 1U);
}

TEST_F(Fake, AHeldWriteOutlivesItsQueuePair) {
  fake_verbs::hold();
  a.post(*b.region, 2);
  a.pair.reset();
  EXPECT_STREQ(b.memory.data(), "");
  fake_verbs::release();
  EXPECT_STREQ(b.memory.data(), "aa");
}

TEST_F(Fake, GpuMemoryShowsWritesAfterARead) {
  fake_verbs::set_options({.gpu_needs_flush = true});
  fake_verbs::GpuMemory gpu(64);
  VerbsOwner<ibv_mr> region((b.verbs.reg_mr)(b.domain.get(), gpu.data(), 64, kAccess));
  a.post(*region, 1);
  EXPECT_THAT(gpu.read(0, 1), ElementsAre(std::byte{0}));
  a.post(*region, 1, IBV_SEND_SIGNALED, IBV_WR_RDMA_READ);
  EXPECT_THAT(gpu.read(0, 1), ElementsAre(std::byte{'a'}));
  EXPECT_THAT(misuses, IsEmpty());
}

TEST_F(Fake, MisuseIsReported) {
  ibv_qp_attr given{};
  given.qp_state = IBV_QPS_RTR;
  EXPECT_EQ(a.verbs.modify_qp(a.pair.get(), &given, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(a.post(*b.region, 17, IBV_SEND_INLINE), EINVAL);
  EXPECT_EQ(a.verbs.destroy_cq(a.queue.get()), EBUSY);
  EXPECT_EQ(a.verbs.dealloc_pd(a.domain.get()), EBUSY);
  fake_verbs::pages_replaced(b.memory.data(), 1);
  a.post_receive();
  for (int i = 0; i < kDepth; ++i) a.post(*b.region, 1);
  EXPECT_THAT(misuses,
              ElementsAre(HasSubstr("cannot go from state"), HasSubstr("inline"), HasSubstr("destroyed before"),
                          HasSubstr("freed before"), HasSubstr("replaced"), HasSubstr("queue overflowed")));
  EXPECT_THAT(fake_verbs::leaks(), HasSubstr("2 queue pair"));
}

}  // namespace
}  // namespace sennit::net::test
