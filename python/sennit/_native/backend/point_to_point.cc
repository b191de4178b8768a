// Sends, receives, and the monitored barrier that is made of them. Messages are bytes, as in Gloo.
#include <limits>

#include "backend.h"
#include "c_api_internal.h"
#include "call.h"
#include "errors.h"

namespace sennit::pytorch {
namespace {

constexpr int kAnyRank = -1;
// A script's tags are not negative, which leaves the upper half to us.
constexpr uint32_t kMonitorTag = 1U << 31;
constexpr uint32_t kPriorityTag = kMonitorTag + 1;
constexpr const char* kMonitoredBarrier = "sennit:monitored_barrier";

uint32_t checked_tag(const Call& call, int tag) {
  call.require(tag >= 0, "the tag must be 0 or more, not ", tag);
  return tag;
}

void add_send(Call& call, const void* data, uint64_t bytes, int peer, uint32_t tag, int priority = 0) {
  call.job.peer = peer;
  call.add([=](sennit_group* group, sennit_request** request) {
    return sennit_send(group, data, bytes, SENNIT_UINT8, peer, tag, priority, request);
  });
}

void add_receive(Call& call, void* data, uint64_t bytes, int peer, uint32_t tag, int priority = 0) {
  call.job.peer = peer;
  call.add([=](sennit_group* group, sennit_request** request) {
    if (peer == kAnyRank) return sennit_internal_receive_any(group, data, bytes, SENNIT_UINT8, tag, request);
    return sennit_receive(group, data, bytes, SENNIT_UINT8, peer, tag, priority, request);
  });
}

c10::intrusive_ptr<Work> start_receive(Call& call, Backend::Tensors& tensors, int peer, int tag) {
  const at::Tensor& tensor = call.only(tensors);
  void* data = call.write(tensor, tensor.scalar_type());
  add_receive(call, data, tensor.nbytes(), peer, checked_tag(call, tag));
  return call.start(tensors);
}

c10::intrusive_ptr<Work> start_signal(Membership& membership, Role role, int peer) {
  Call call(membership, kMonitoredBarrier, c10d::OpType::BARRIER, role);
  role == Role::kSend ? add_send(call, nullptr, 0, peer, kMonitorTag)
                      : add_receive(call, nullptr, 0, peer, kMonitorTag);
  return call.start({});
}

}  // namespace

Backend::Started Backend::send(Tensors& tensors, int peer, int tag) {
  Call call(*membership_, "sennit:send", c10d::OpType::SEND, Role::kSend);
  const at::Tensor& tensor = call.only(tensors);
  call.require_rank(peer, "destination");
  const void* data = call.read(tensor, tensor.scalar_type());
  add_send(call, data, tensor.nbytes(), peer, checked_tag(call, tag));
  return call.start(tensors);
}

Backend::Started Backend::recv(Tensors& tensors, int peer, int tag) {
  Call call(*membership_, "sennit:recv", c10d::OpType::RECV, Role::kReceive);
  call.require_rank(peer, "source");
  return start_receive(call, tensors, peer, tag);
}

Backend::Started Backend::recvAnysource(Tensors& tensors, int tag) {
  Call call(*membership_, "sennit:recv", c10d::OpType::RECVANYSOURCE, Role::kReceive);
  return start_receive(call, tensors, kAnyRank, tag);
}

Backend::Started Backend::send_at(const at::Tensor& tensor, int peer, int priority) {
  Call call(*membership_, "sennit:send", c10d::OpType::SEND, Role::kSend);
  call.require_rank(peer, "destination");
  add_send(call, call.read(tensor, tensor.scalar_type()), tensor.nbytes(), peer, kPriorityTag, priority);
  return call.start({tensor});
}

Backend::Started Backend::receive_at(const at::Tensor& tensor, int peer, int priority) {
  Call call(*membership_, "sennit:recv", c10d::OpType::RECV, Role::kReceive);
  call.require_rank(peer, "source");
  add_receive(call, call.write(tensor, tensor.scalar_type()), tensor.nbytes(), peer, kPriorityTag, priority);
  return call.start({tensor});
}

// Rank 0 hears from all and then answers, so only its timeout counts. Naming every missing rank costs nothing here.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  if (rank_ != 0) {
    start_signal(*membership_, Role::kSend, 0)->wait();
    auto answer = start_signal(*membership_, Role::kReceive, 0);
    answer->await(to_seconds(options.timeout));
    answer->wait();
    return;
  }
  std::chrono::milliseconds timeout = options.timeout > kNoTimeout ? options.timeout : options_->timeout;
  double deadline =
      timeout > kNoTimeout ? monotonic_seconds() + to_seconds(timeout) : std::numeric_limits<double>::infinity();
  std::vector<c10::intrusive_ptr<Work>> signals;
  for (int peer = 1; peer < size_; ++peer) signals.push_back(start_signal(*membership_, Role::kReceive, peer));
  std::vector<int> missing;
  for (int peer = 1; peer < size_; ++peer) {
    if (!signals[peer - 1]->await(deadline - monotonic_seconds())) missing.push_back(peer);
  }
  if (!missing.empty()) {
    // Programs look for Gloo's wording.
    std::string cause = c10::str(missing.size() == 1 ? "Rank " : "Ranks ", c10::Join(", ", missing),
                                 " failed to pass monitoredBarrier in ", timeout.count(), " ms");
    membership_->abort(cause);
    raise(SENNIT_TIMED_OUT, kMonitoredBarrier, cause);
  }
  for (const auto& signal : signals) signal->wait();
  for (int peer = 1; peer < size_; ++peer) signals[peer - 1] = start_signal(*membership_, Role::kSend, peer);
  for (const auto& signal : signals) signal->wait();
}

}  // namespace sennit::pytorch
