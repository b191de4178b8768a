#include "net/verbs/send_queue.h"

#include <arpa/inet.h>

namespace sennit::net::verbs {
namespace {

constexpr uint32_t kWritesPerSignal = 32;
constexpr uint64_t kBytesPerSignal = uint64_t{512} << 10;

}  // namespace

void SendQueue::add(const Write& write, uint32_t inline_bytes) {
  ibv_sge& piece = pieces_[gathered_];
  piece = {reinterpret_cast<uintptr_t>(write.data), write.bytes, write.placement.local_key};
  ibv_send_wr& request = requests_[gathered_];
  request.wr_id = seat_.request_id(++added_);
  request.next = nullptr;
  request.sg_list = &piece;
  request.num_sge = write.bytes > 0 ? 1 : 0;
  request.opcode = write.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
  request.send_flags = write.bytes > 0 && write.bytes <= inline_bytes ? IBV_SEND_INLINE : 0;
  request.imm_data = htonl(write.immediate.value_or(0));
  request.wr.rdma.remote_addr = write.placement.address;
  request.wr.rdma.rkey = write.placement.remote_key;
  if (gathered_++ > 0) requests_[gathered_ - 2].next = &request;

  bytes_added_ += write.bytes;
  if (added_ - signalled_ < kWritesPerSignal && bytes_added_ - bytes_signalled_ < kBytesPerSignal) return;
  request.send_flags |= IBV_SEND_SIGNALED;
  signalled_ = added_;
  bytes_signalled_ = bytes_up_to_[added_ % kDepth] = bytes_added_;
}

int SendQueue::post(ibv_qp* pair) {
  if (std::exchange(gathered_, 0) == 0) return 0;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(pair, requests_.data(), &refused);
}

void SendQueue::on_completion(uint32_t note) {
  completed_ = note;
  bytes_completed_ = bytes_up_to_[note % kDepth];
}

}  // namespace sennit::net::verbs
