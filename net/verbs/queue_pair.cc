#include "net/verbs/queue_pair.h"

#include <algorithm>

#include "net/secrecy.h"

namespace sennit::net::verbs {
namespace {

constexpr uint32_t kPacketNumbers = 1U << 24;
constexpr uint8_t kHopLimit = 255;
// Receives are counted, so "not ready" is rare. Then the sender retries every 0.64 ms, without end.
constexpr uint8_t kNotReadyPause = 12;
constexpr uint8_t kRetryForEver = 7;

ibv_ah_attr address_vector(const Path& path, ServiceClass service, int port) {
  ibv_ah_attr vector{};
  vector.dlid = path.destination_lid;
  vector.sl = static_cast<uint8_t>(std::max<int>(service.level, 0));
  vector.port_num = static_cast<uint8_t>(port);
  vector.is_global = static_cast<uint8_t>(path.global);
  if (!path.global) return vector;
  std::ranges::copy(path.destination.bytes, vector.grh.dgid.raw);
  vector.grh.sgid_index = static_cast<uint8_t>(path.source.index);
  vector.grh.hop_limit = kHopLimit;
  // NCCL sets none on InfiniBand.
  if (path.source.version != 0)
    vector.grh.traffic_class = static_cast<uint8_t>(std::max<int>(service.traffic_class, 0));
  return vector;
}

}  // namespace

QueuePair::QueuePair(const Port& port, ibv_cq* completions, uint32_t sends, uint32_t receives, uint16_t partition_index)
    : port_(port), first_packet_(static_cast<uint32_t>(random_word() % kPacketNumbers)) {
  // A device does not say how much it can take inline, but refuses more, and Broadcom's without an errno.
  for (uint32_t wanted : {192U, 128U, 96U, 64U, 0U}) {
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = completions;
    shape.cap = {
        .max_send_wr = sends, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = wanted};
    shape.qp_type = IBV_QPT_RC;
    errno = EINVAL;
    pair_.reset(Ibverbs::get().create_qp(port.domain(), &shape));
    inline_bytes_ = wanted;
    if (pair_) break;
  }
  if (!pair_) port.fail_to("make a queue pair", errno);

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.pkey_index = partition_index;
  attributes.port_num = static_cast<uint8_t>(port.facts().number);
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  change(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "set up a queue pair");
}

void QueuePair::connect(const Path& path, Address theirs, ServiceClass service, const RdmaSettings& settings) {
  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.ah_attr = address_vector(path, service, port_.facts().number);
  receiving.path_mtu = static_cast<ibv_mtu>(path.mtu);
  receiving.dest_qp_num = theirs.number;
  receiving.rq_psn = theirs.first_packet % kPacketNumbers;
  receiving.max_dest_rd_atomic = 1;
  receiving.min_rnr_timer = kNotReadyPause;
  change(
      receiving,
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
      "reach the peer's address");

  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = first_packet_;
  sending.timeout = static_cast<uint8_t>(settings.timeout);
  sending.retry_cnt = static_cast<uint8_t>(settings.retries);
  sending.rnr_retry = kRetryForEver;
  sending.max_rd_atomic = 1;
  change(sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
         "start a queue pair");
}

bool QueuePair::stop() {
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  return Ibverbs::get().modify_qp(get(), &failed, IBV_QP_STATE) == 0;
}

void QueuePair::change(ibv_qp_attr attributes, int mask, const char* action) {
  int code = Ibverbs::get().modify_qp(get(), &attributes, mask | IBV_QP_STATE);
  if (code != 0) port_.fail_to(action, code > 0 ? code : errno);
}

}  // namespace sennit::net::verbs
