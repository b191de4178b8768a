#include <unistd.h>

#include "tests/driver/rig.h"
#include "tests/fake_verbs/control.h"

namespace driver_test {
namespace {

using testing::HasSubstr;

constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
const size_t kPage = sysconf(_SC_PAGESIZE);

// A queue pair of the stand-in NIC that is connected to itself.
class GpuDirect : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    fake_verbs::reset(fake_verbs::infiniband_devices(1));
    ibv_device** devices = ibv_get_device_list(nullptr);
    nic_ = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    domain = ibv_alloc_pd(nic_);
    completions_ = ibv_create_cq(nic_, 4, nullptr, nullptr, 0);
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = completions_;
    shape.cap = {2, 2, 1, 1, 128};
    shape.qp_type = IBV_QPT_RC;
    pair_ = ibv_create_qp(domain, &shape);
    ibv_qp_attr how{};
    how.port_num = how.ah_attr.port_num = how.ah_attr.dlid = 1;
    how.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    how.path_mtu = IBV_MTU_1024;
    how.dest_qp_num = pair_->qp_num;
    auto move_to = [&](ibv_qp_state state, int fields) {
      how.qp_state = state;
      ASSERT_EQ(ibv_modify_qp(pair_, &how, IBV_QP_STATE | fields), 0);
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                             IBV_QP_MIN_RNR_TIMER);
    move_to(IBV_QPS_RTS,
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void TearDown() override {
    ibv_destroy_qp(pair_);
    ibv_destroy_cq(completions_);
    ibv_dealloc_pd(domain);
    ibv_close_device(nic_);
    EXPECT_EQ(fake_verbs::leaks(), "");
    fake_verbs::on_misuse(nullptr);
    OnStandIn::TearDown();
  }

  ibv_wc_status write(const ibv_mr* region, uint64_t address, Bytes bytes) {
    ibv_sge piece{number(bytes.data()), static_cast<uint32_t>(bytes.size()), 0};
    ibv_send_wr request{};
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    request.wr.rdma = {address, region->rkey};
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(pair_, &request, &bad), 0);
    ibv_wc completion{};
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(completions_, 1, &completion) == 1; }));
    return completion.status;
  }

  ibv_pd* domain = nullptr;

 private:
  ibv_context* nic_ = nullptr;
  ibv_cq* completions_ = nullptr;
  ibv_qp* pair_ = nullptr;
};

TEST_F(GpuDirect, TheNicWritesDeviceMemoryByItsAddressOrItsDmaBuffer) {
  uint64_t memory = on_device(3 * kPage);
  uint64_t page = memory / kPage * kPage + kPage;
  int descriptor = -1;
  OK(cuMemGetHandleForAddressRange(&descriptor, page, kPage, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
  EXPECT_EQ(ibv_reg_dmabuf_mr(domain, 0, 2 * kPage, page, descriptor, kAccess), nullptr);
  EXPECT_EQ(ibv_reg_mr(domain, pointer(memory), 5 * kPage, kAccess), nullptr);
  std::array regions = {ibv_reg_mr(domain, pointer(memory), 3 * kPage, kAccess),
                        ibv_reg_dmabuf_mr(domain, 0, kPage, page, descriptor, kAccess)};
  close(descriptor);
  for (uint64_t address = page; ibv_mr * region : regions) {
    ASSERT_NE(region, nullptr);
    EXPECT_EQ(write(region, address += 100, all(7, 100)), IBV_WC_SUCCESS);
    EXPECT_EQ(at(address, 100), all(7, 100));
    ibv_dereg_mr(region);
  }
}

TEST_F(GpuDirect, ADmaBufferIsOfWholePages) {
  int descriptor = -1;
  EXPECT_EQ(cuMemGetHandleForAddressRange(&descriptor, on_device(), kPage, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(misuse(), HasSubstr("whole pages"));
}

TEST_F(GpuDirect, ARegistrationThatOutlivesItsMemoryIsReported) {
  std::string reported;
  fake_verbs::on_misuse([&](const std::string& what) { reported = what; });
  uint64_t memory = on_device();
  ibv_mr* region = ibv_reg_mr(domain, pointer(memory), kBytes, kAccess);
  ASSERT_NE(region, nullptr);
  OK(cuMemFree_v2(memory));
  EXPECT_NE(write(region, memory, all(7, 8)), IBV_WC_SUCCESS);
  EXPECT_THAT(reported, HasSubstr("after its pages were replaced"));
  ibv_dereg_mr(region);
}

}  // namespace
}  // namespace driver_test
